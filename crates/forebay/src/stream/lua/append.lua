-- Appends a batch under explicit ids, if the stream ends just where the batch starts.
-- ARGV: epoch, the seq before the batch, the batch's last seq, and a MessagePack array that holds,
-- for each entry, the number of XADD's arguments and then those arguments.
-- Answers {'ok', the seq at which the stream ends}. A repeat appends nothing.
if state.last ~= tonumber(ARGV[2]) then return { 'ok', state.last } end

local items, call, unpack = cmsgpack.unpack(ARGV[4]), redis.call, unpack
local at, count = 1, #items
while at < count do
  local last = at + items[at]
  call('XADD', stream, unpack(items, at + 1, last))
  at = last + 1
end
-- A script that failed before this line leaves a stream that fails the check.
call('HSET', mark, 'seq', ARGV[3], 'length', call('XLEN', stream))
return { 'ok', tonumber(ARGV[3]) }
