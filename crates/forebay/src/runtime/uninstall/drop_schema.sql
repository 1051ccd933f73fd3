-- Drops the schema, unless it holds something else, is another role's, or came with the database.
DO $$ BEGIN
    IF ':name' <> 'public' THEN
        DROP SCHEMA ":name";
    END IF;
EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN NULL;
END $$;
