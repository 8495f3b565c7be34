-- Sends a caller's message to the worker that has its address. If there is none, the answer goes
-- into the caller's replies, so that it cannot overtake a reply that is there already.
--
-- KEYS: open:ADDRESS, replies:CALLER. ARGV: the keys' prefix, the message, its key, tenant, batch.

local prefix, message, key, tenant, batch = unpack(ARGV)
local at, its_tenant, its_batch = unpack(redis.call('HMGET', KEYS[1], 'at', 'tenant', 'batch'))

local function answer(member)
    redis.call('RPUSH', KEYS[2], '{"key":' .. cjson.encode(key) .. ',' .. member .. '}')
    redis.call('PEXPIRE', KEYS[2], 30000)
end

if not at or (tenant ~= '' and tenant ~= its_tenant) or (batch ~= '' and batch ~= its_batch) then
    return answer('"state":"unknown"')
end
if at:sub(1, 1) == '{' then return answer('"reply":' .. at) end

-- A worker that wakes must not find calls whose callers were told that it was lost.
local life = redis.call('PTTL', prefix .. 'alive:' .. at)
if life <= 0 then return answer('"state":"lost"') end
redis.call('RPUSH', prefix .. 'inbox:' .. at, message)
redis.call('PEXPIRE', prefix .. 'inbox:' .. at, life)
