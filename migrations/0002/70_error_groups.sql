-- How dead jobs are grouped by their errors.

-- Internal: a job's errors with one more. It keeps the latest 100, and 2,000 characters of each: the
-- first, or the last of a Python trace, which ends with its message.
CREATE OR REPLACE FUNCTION forebay.add_error(errors jsonb, attempt integer, error text) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN jsonb_typeof(errors) IS DISTINCT FROM 'array' THEN '[]'
                WHEN jsonb_array_length(errors) >= 100 THEN errors - 0
                ELSE errors END
        || jsonb_build_object('attempt', attempt, 'at', statement_timestamp(), 'error', CASE
            WHEN starts_with(error, 'Traceback (most recent call last)') AND length(error) > 2000
            THEN chr(8230) || right(error, 1999) ELSE left(error, 2000) END)
$$;

-- Internal: an error with # for its numbers and ids: UUIDs, mail addresses, and words that have a digit.
-- HTTP statuses and exit codes stay, since they say what went wrong rather than to whom.
CREATE OR REPLACE FUNCTION forebay.error_pattern(error text) RETURNS text LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
DECLARE
    code text := E'\\m(?:(?:http(?:/[0-9.]+)?|status|code)[ _-]?(?:code|error|status)?[ :=("'']{0,4}[1-5][0-9][0-9]'
        '|(?:error|got|returned|responded|with)[ :=(]{1,3}[45][0-9][0-9]'
        '|(?:exit status|exit code|signal|errno|os error)[ :=]{1,3}[0-9]{1,3})\\M';
    -- The codes are taken out, and put back at their marks. One expression that captured them is ten times slower.
    marked text := regexp_replace(replace(error, chr(1), '') COLLATE "C", code, chr(1), 'gi');
    general text := regexp_replace(marked COLLATE "C",
        '[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}'
        '|[A-Za-z0-9_.+-]+@[A-Za-z0-9.-]+'
        '|-?[A-Za-z_]*[0-9][A-Za-z0-9_]*(?:[.:,-][A-Za-z_]*[0-9][A-Za-z0-9_]*)*', '#', 'g');
    pattern text := format(replace(replace(general, '%', '%%'), chr(1), '%s'),
        VARIADIC ARRAY(SELECT (regexp_matches(replace(error, chr(1), '') COLLATE "C", code, 'gi'))[1]));
    -- Where a long error was cut depends on how wide its numbers were, so the text near the cut is left out.
    safe integer := CASE WHEN length(pattern) > 1600 THEN 1600 WHEN length(pattern) > 1000 THEN 1000 ELSE 250 END;
BEGIN
    RETURN CASE
        -- Of a Python trace or a program's output the end is kept, after an ellipsis.
        WHEN starts_with(error, chr(8230)) AND octet_length(error) >= 1800 THEN chr(8230) || right(pattern, safe)
        WHEN length(error) >= 2000 THEN left(pattern, safe) || chr(8230)
        ELSE pattern END;
END $$;

-- Writing `errors` makes Postgres compute the group again. The trigger would read every payload.
ALTER TABLE forebay.dead_jobs DISABLE TRIGGER edit;
UPDATE forebay.dead_jobs SET errors = errors
WHERE error_group <> right('00000000000' || to_hex(hashtextextended(
    kind || ' ' || coalesce(forebay.error_pattern(last_error), ''), 0)), 12);
ALTER TABLE forebay.dead_jobs ENABLE TRIGGER edit;
