-- KEYS: a stream and its watermark, for each queue. Changes nothing.
-- Answers for each {the last id delivered, whether more was appended}, or nil if it has no group.
local answers = {}
for i = 1, #KEYS, 2 do
  local group, answer = find_group(KEYS[i]), false
  if group then
    local delivered = group['last-delivered-id']
    answer = { delivered, string.match(delivered, '%d+$') ~= mark_field(KEYS[i + 1], 'seq') }
  end
  answers[#answers + 1] = answer
end
return answers
