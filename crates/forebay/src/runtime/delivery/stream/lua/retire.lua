-- Removes the stream of a queue that has had another delivery since the epoch ARGV[1].
-- ARGV[2] and ARGV[3], if given, are the origin and the boot of the only database whose stream may go.
-- A late call finds a later watermark, and does nothing. Returns how many keys went.
local boot = mark_field(KEYS[2], 'boot')
local is_ours = not ARGV[2] or (mark_field(KEYS[2], 'origin') == ARGV[2] and (boot == '' or boot == ARGV[3]))
if is_ours and is_replaceable(KEYS[2], ARGV[1], '*') then return redis.call('UNLINK', KEYS[1], KEYS[2]) end
return 0
