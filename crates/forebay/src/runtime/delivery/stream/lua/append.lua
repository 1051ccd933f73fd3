-- Appends a batch under explicit ids, if the stream ends just where the batch starts.
-- ARGV: epoch, the seq before the batch, the batch's last seq, and the entries. Each is a byte that
-- counts its rare strings, and then strings that end in NUL: six usual values, and names and values.
-- Answers {'ok', the seq at which the stream ends}. A repeat appends nothing.
if state.last ~= tonumber(ARGV[2]) then return { 'ok', state.last } end

local batch, call, read, at = ARGV[4], redis.call, struct.unpack, 1
while at < #batch do
  local count, entry, id, kind, attempt, payload, enqueued, after = read('Bssssss', batch, at)
  if count == 0 then
    call('XADD', stream, entry, 'id', id, 'kind', kind, 'attempt', attempt, 'payload', payload, 'enqueued_at_ms', enqueued)
    at = after
  else
    local rare = { read(string.rep('s', count), batch, after) }
    at = table.remove(rare)
    call('XADD', stream, entry, 'id', id, 'kind', kind, 'attempt', attempt, 'payload', payload, 'enqueued_at_ms', enqueued,
      unpack(rare))
  end
end
-- A script that failed before this line leaves a stream that fails the check.
call('HSET', mark, 'seq', ARGV[3], 'length', call('XLEN', stream))
return { 'ok', tonumber(ARGV[3]) }
