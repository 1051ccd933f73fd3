-- What a job may hold. `job/limits.rs` has the same limits for Rust, and a test compares the two.

-- Internal: a pattern for the characters that a kind cannot have. Those in its second half are spaces,
-- are invisible, or change the direction of text. It stands apart from `fault`, because a function
-- with a backslash is given a setting in `80_strict_databases.sql`, and is then never inlined.
CREATE FUNCTION forebay.barred_from_kinds() RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT '[^A-Za-z0-9_.:/\\+$@#\u00a1-\U0010ffff-]'
           '|[\u00ad\u061c\u1680\u180e\u2000-\u200b\u200e\u200f\u2028-\u202f\u205f-\u206f\u3000\ufeff]'
$$;

-- Internal: what is wrong with the fields that are given, or NULL.
CREATE OR REPLACE FUNCTION forebay.fault(
    queue text DEFAULT NULL, kind text DEFAULT NULL, headers jsonb DEFAULT NULL, run_at timestamptz DEFAULT NULL,
    max_attempts integer DEFAULT NULL, priority integer DEFAULT NULL, tenant text DEFAULT NULL,
    order_key text DEFAULT NULL
) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN octet_length(queue) NOT BETWEEN 1 AND 64 OR queue COLLATE "C" ~ '[^A-Za-z0-9_.:-]'
            THEN 'queue must be 1 to 64 of A-Z a-z 0-9 _ . : -'
        WHEN octet_length(kind) NOT BETWEEN 1 AND 128 OR kind COLLATE "C" ~ forebay.barred_from_kinds()
            THEN 'kind must be 1 to 128 bytes of letters, digits and _ . : / ' || chr(92) || ' + $ @ # -'
        WHEN jsonb_typeof(headers) <> 'object' OR octet_length(headers::text) > 16384
            THEN 'headers must be a JSON object of at most 16384 bytes'
        WHEN run_at < '1970-01-01 00:00+00' OR run_at >= '10000-01-01 00:00+00'
            THEN 'run_at must be in the years 1970 to 9999'
        WHEN max_attempts < 1 THEN 'max_attempts must be at least 1'
        WHEN priority NOT BETWEEN -100 AND 100 THEN 'priority must be from -100 to 100'
        WHEN octet_length(tenant) > 128 OR tenant = '*' THEN 'tenant must be at most 128 bytes, and not *'
        WHEN octet_length(order_key) NOT BETWEEN 1 AND 256 THEN 'order_key must be 1 to 256 bytes'
        ELSE forebay.header_fault(coalesce(queue, 'default'), headers)
    END
$$;

-- Internal: why a Rust worker could not read this payload, or NULL. One of under 256 bytes has too
-- few brackets to be too deep, and is not searched.
CREATE FUNCTION forebay.depth_fault(payload jsonb, bytes integer) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN bytes < 256 THEN NULL
                WHEN payload @? 'strict $.**{127} ? (@.type() == "array" || @.type() == "object")'
                    THEN 'payload must not be nested more than 127 deep' END
$$;

CREATE OR REPLACE FUNCTION forebay.check_job() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    unused boolean := forebay.refuse(CASE
        WHEN num_nulls(NEW.queue, NEW.kind, NEW.payload, NEW.run_at, NEW.max_attempts) > 0
            THEN 'queue, kind, payload, run_at and max_attempts must not be NULL'
        WHEN NEW.options IS NOT NULL THEN 'options cannot be inserted; call the enqueue function'
        ELSE coalesce(forebay.fault(NEW.queue, NEW.kind, NEW.headers, NEW.run_at, NEW.max_attempts,
                                    NEW.priority, NEW.tenant, NEW.order_key),
                      forebay.ack_fault(NEW.queue, forebay.needs_ack(NEW.order_key, NULL))) END);
BEGIN
    NEW.payload_bytes := octet_length(NEW.payload::text);
    unused := forebay.refuse(forebay.depth_fault(NEW.payload, NEW.payload_bytes));
    NEW.priority := coalesce(NEW.priority, 0);
    NEW.tenant := coalesce(NEW.tenant, '');
    NEW.laned := forebay.has_lane(NEW.priority, NEW.tenant);
    RETURN NEW;
END $$;
