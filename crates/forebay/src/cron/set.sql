-- Stores the schedule $1; $9 holds its job's other columns as JSON.
SELECT forebay.set_schedule($1, $2, $3, $4::jsonb, $5, $6, $7, $8, headers, priority, tenant, order_key, options)
FROM json_to_record($9::json) AS extra (headers jsonb, priority integer, tenant text, order_key text, options jsonb)
