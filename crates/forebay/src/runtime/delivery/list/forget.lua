-- Deletes a list's watermark, KEYS[1], if it is older than the epoch ARGV[1]. Safe to repeat.
if is_replaceable(KEYS[1], ARGV[1], '*') then return redis.call('UNLINK', KEYS[1]) end
return 0
