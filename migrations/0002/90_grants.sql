-- What every role that may use the schema gets, whatever the database's default privileges say.
--
-- Most functions run with their caller's rights, so the grants on tables decide what they can do.
-- Those that change jobs with the owner's rights are restricted, and the manual grants them by role.
-- Objects are chosen by name, because an application may keep its own in the same schema.

-- Internal: the restricted functions, each with the version that added it.
CREATE VIEW forebay.restricted_functions (name, version) AS
SELECT unnest('{stage,cancel,start,report,complete,fail,snooze,end_attempts,conclude,prune,
                find_offers,take_leases,held_leases,renew_leases,end_leases}'::name[]), 1
UNION ALL
SELECT unnest('{apply_grants,create_workflow,stage_members,close_workflow,cancel_workflow,retry_workflow,
                subscribe,unsubscribe,detach_payload,attach_payload}'::name[]), 2;

-- Internal: each privilege that every role needs, in the words of a GRANT. `is_held` is about the
-- caller. `is_assigned` says that an operator has granted it to chosen roles, and not by default privileges.
CREATE VIEW forebay.common_privileges AS
WITH own AS (SELECT relnamespace AS schema FROM pg_class WHERE oid = 'forebay.migrations'::regclass),
objects (privilege, owner, acl, is_held) AS (
    SELECT 'EXECUTE ON FUNCTION ' || oid::regprocedure::text, proowner, coalesce(proacl, acldefault('f', proowner)),
           has_function_privilege(oid, 'EXECUTE')
    FROM pg_proc, own WHERE pronamespace = schema AND proname = ANY (:own_names)
        AND proname NOT IN (SELECT name FROM forebay.restricted_functions)
        -- This tells Forebay's from an application's that has the same name and the owner's rights.
        AND (NOT prosecdef OR proconfig::text ~ 'search_path=[^=]*pg_catalog[^=]*pg_temp')
    UNION ALL
    SELECT 'USAGE ON TYPE ' || oid::regtype::text, typowner, coalesce(typacl, acldefault('T', typowner)),
           has_type_privilege(oid, 'USAGE')
    FROM pg_type, own WHERE typnamespace = schema AND typname = ANY (:own_names)
    UNION ALL
    SELECT 'SELECT ON ' || oid::regclass::text, relowner, relacl, has_table_privilege(oid, 'SELECT')
    FROM pg_class, own WHERE relnamespace = schema AND relname IN (
        'migrations', 'leader', 'enqueuer_faults', 'blocked_counts', 'workflow_counts', 'common_privileges',
        'producer_subscriptions')
)
SELECT privilege, is_held, EXISTS (SELECT FROM aclexplode(acl) WHERE grantee = 0) AS is_public,
       EXISTS (SELECT FROM aclexplode(acl) WHERE grantee NOT IN (0, owner) AND grantee NOT IN (
           SELECT (aclexplode(defaclacl)).grantee FROM pg_default_acl WHERE defaclrole = owner)) AS is_assigned
FROM objects;

-- Internal: takes from PUBLIC the restricted functions of version `since` and later, and gives it the
-- common privileges. It changes no grant to a named role, and opens nothing that was assigned to some.
CREATE FUNCTION forebay.apply_grants(since integer) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', oid::regprocedure)
        FROM pg_proc JOIN forebay.restricted_functions ON name = proname AND version >= since
        WHERE pronamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'forebay.migrations'::regclass)
        UNION ALL
        SELECT format('GRANT %s TO PUBLIC', privilege) FROM forebay.common_privileges WHERE NOT is_public AND NOT is_assigned
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

-- Version 1 restricted its own functions, so one that is public now was made so on purpose. That is
-- unless the schema came from a dump without privileges, which has lost the grant on this table too.
DO $$ BEGIN
    PERFORM forebay.apply_grants(since => CASE WHEN has_table_privilege('public', 'forebay.migrations', 'SELECT') THEN 2 ELSE 1 END);
END $$;
