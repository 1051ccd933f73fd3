-- A program's version is that of the last migration that it contains. A migration with which older
-- programs would do harm gives, in this column, the oldest version that may still run.
ALTER TABLE forebay.migrations ADD oldest_program integer;
INSERT INTO forebay.migrations (version) VALUES (2);

-- Internal: the schema's version. The number is written here, and each migration raises it, because a
-- schema-only dump or a test runner's TRUNCATE leaves the table empty.
CREATE FUNCTION forebay.schema_version() RETURNS integer LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
    SELECT greatest(2, max(version)) FROM forebay.migrations
$$;

-- Internal: raises FB002 if a program of this version is too old for the schema. Otherwise it is true.
CREATE FUNCTION forebay.check_program(program integer) RETURNS boolean LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    oldest integer := (SELECT max(oldest_program) FROM forebay.migrations);
BEGIN
    IF program < oldest THEN
        RAISE SQLSTATE 'FB002' USING MESSAGE = format(
            'the schema needs a program that knows its version %s, but this one knows only %s; upgrade this program',
            oldest, program);
    END IF;
    RETURN true;
END $$;

-- Internal: finishes the replacement of a function that has gained arguments, which Postgres cannot do
-- in place. The old one must have been renamed to replaced_NAME. Exactly the roles that could call it
-- can call the new one.
CREATE FUNCTION forebay.finish_replacing(name text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    role text;
BEGIN
    EXECUTE 'REVOKE ALL ON FUNCTION forebay.' || quote_ident(name) || ' FROM PUBLIC';
    FOR role IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner))) WHERE oid = ('forebay.replaced_' || name)::regproc
    LOOP
        EXECUTE 'GRANT EXECUTE ON FUNCTION forebay.' || quote_ident(name) || ' TO ' || role;
    END LOOP;
    EXECUTE 'DROP FUNCTION forebay.' || quote_ident('replaced_' || name);
END $$;
