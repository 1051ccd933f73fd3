-- Each kind with its stored and its declared policy, and its Sidekiq options.
SELECT kind, forebay.named_policy(stored.options), forebay.named_policy(declared.options), sidekiq
FROM forebay.kind_options AS stored FULL JOIN forebay.kind_declarations AS declared USING (kind)
ORDER BY kind
