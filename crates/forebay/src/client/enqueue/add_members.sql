-- Follows read_members.sql, and adds them to the workflow $7. It answers as claim.sql does.
SELECT json_build_object('ids', ids, 'duplicates', duplicates)::text AS answer
FROM member, forebay.stage_members($7, jobs)
