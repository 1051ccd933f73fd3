-- Removes the stream of a queue that has had another delivery since the epoch ARGV[1].
-- A late call finds a later watermark, and does nothing.
if is_replaceable(KEYS[2], ARGV[1], '*') then redis.call('UNLINK', KEYS[1], KEYS[2]) end
return 0
