-- Follows read_members.sql, and adds them to a new workflow: $7 its name, $8 whether it is open, and
-- $9 its retention in seconds. It answers as claim.sql does, and with the workflow's id.
SELECT json_build_object('ids', ids, 'duplicates', duplicates, 'workflow', id)::text AS answer
FROM member, forebay.create_workflow($7, $8, make_interval(secs => $9)) AS id, forebay.stage_members(id, jobs)
