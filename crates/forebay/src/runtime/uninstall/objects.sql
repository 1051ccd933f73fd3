-- Finds Forebay's objects in the schema $1. $2 has their sorts and names, and $3 is the SQL that created them.
-- Returns the commands that drop them, and a list of the first ten other objects that would be dropped along
-- with them, or NULL. It changes nothing.
WITH own AS MATERIALIZED (
    SELECT * FROM (
        SELECT 'pg_class'::regclass AS catalog, oid, relnamespace AS schema, relname AS name, oid::regclass::text AS identity,
               CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'S' THEN 'SEQUENCE' WHEN 'r' THEN 'TABLE' WHEN 'p' THEN 'TABLE' END AS sort
        FROM pg_class
        UNION ALL
        SELECT 'pg_type'::regclass, oid, typnamespace, typname, oid::regtype::text,
               CASE typtype WHEN 'd' THEN 'DOMAIN' ELSE 'TYPE' END
        FROM pg_type
        UNION ALL
        -- An application may have a function of the same name, with other arguments.
        SELECT 'pg_proc'::regclass, oid, pronamespace, proname, oid::regprocedure::text, 'FUNCTION'
        FROM pg_proc
        WHERE CASE WHEN pronamespace = quote_ident($1)::regnamespace THEN strpos($3, '$$' || replace(prosrc, chr(13), '') || '$$') > 0 END
    ) AS object
    WHERE schema = quote_ident($1)::regnamespace AND sort || ' ' || name = ANY ($2)
), parts AS MATERIALIZED (
    -- A table has its indexes, triggers, defaults and row type, and a row type has its array type.
    WITH RECURSIVE part (catalog, oid) AS (
        SELECT catalog::oid, oid FROM own
        UNION
        SELECT classid, objid FROM part JOIN pg_depend ON (refclassid, refobjid) = (catalog, part.oid) AND deptype IN ('a', 'i')
    )
    TABLE part
)
SELECT (SELECT string_agg(format('DROP %s IF EXISTS %s CASCADE;', sort, identity), chr(10)) FROM own),
       (SELECT string_agg(name, ', ') FROM (
            SELECT DISTINCT replace(pg_describe_object(classid, objid, objsubid), 'rule _RETURN on ', '') AS name
            FROM parts JOIN pg_depend ON (refclassid, refobjid) = (catalog, parts.oid)
            WHERE (classid, objid) NOT IN (TABLE parts) ORDER BY name LIMIT 10
        ) AS dependent)
