-- The runner's requests to Redis. The keys that only workers use, beside those of the board:
--
--   P lease:RECORD  hash    token, until and deadline (by Redis's clock), attempts, history,
--                           taken_over; and status, result and audit while a result is parked
--   P holder:JOB    string  the lease key of the record that runs under this identity
--   P verdict:JOB   string  see repeat.h
--   P restored      string  see restore.h
--
-- Every answer is {word, cancelled, ...}.

local lease, holder, verdict, cancel_job, cancel_batch, restored = unpack(KEYS)
local audit_index, latest_index = unpack(KEYS, 7)
local request, token, partition, offset, lease_ms = unpack(ARGV, 1, 5)

local LEASE_KEY_MS = 7 * 24 * 3600 * 1000 -- It holds the attempts, so it outlasts the lease by far.
local HEIR_MS = 3 * lease_ms -- How long a repeat waits for a parked result to be published.

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function covers(cancellation)
    return tonumber(offset) < tonumber(redis.call('HGET', cancellation, partition) or 0)
end

local cancelled = (covers(cancel_job) or covers(cancel_batch)) and 1 or 0

local function store(...)
    redis.call('HSET', lease, ...)
    redis.call('PEXPIRE', lease, LEASE_KEY_MS)
end

-- No key means that Redis was wiped, unless the job has been settled.
local function is_ours()
    local owner = redis.call('HGET', lease, 'token')
    return owner == token or (not owner and redis.call('EXISTS', verdict) == 0)
end

-- Holds the identity for `ms`, or lets it go. False if another record has it.
local function hold(ms)
    if (redis.call('GET', holder) or lease) ~= lease then return false end
    if ms then redis.call('SET', holder, lease, 'PX', ms) else redis.call('DEL', holder) end
    return true
end

local requests = {}

function requests.claim()
    if redis.call('EXISTS', restored) == 0 then return {'unrestored', cancelled} end
    local owner, expiry, attempts, history, status, result, audit = unpack(redis.call(
        'HMGET', lease, 'token', 'until', 'attempts', 'history', 'status', 'result', 'audit'))
    attempts = tonumber(attempts or -1) -- With no count here, the one in Kafka stands.
    if result then
        hold(lease_ms)
        store('token', token, 'until', now + lease_ms)
        return {'parked', cancelled, attempts, tonumber(status), result, audit}
    end
    local foreign = owner and owner ~= '' and owner ~= token
    if foreign and tonumber(expiry) > now then return {'busy', cancelled} end
    local first = redis.call('GET', verdict)
    if first then return {'repeated', cancelled, first} end
    if not hold(lease_ms) and cancelled == 0 then return {'busy', cancelled} end
    store('token', token, 'until', now + lease_ms)
    if foreign then store('taken_over', 1) end
    return {'done', cancelled, attempts, history or '', foreign and 1 or 0,
            redis.call('HEXISTS', lease, 'taken_over')}
end

function requests.keep(attempts, history, left_ms)
    if not is_ours() then return {'busy', cancelled} end
    store('token', token, 'until', now + lease_ms, 'deadline', now + left_ms,
          'attempts', attempts, 'history', history)
    hold(lease_ms)
end

function requests.check()
end

function requests.release(attempts, history)
    if not is_ours() then return end
    store('token', '', 'attempts', attempts, 'history', history)
    hold(redis.call('HEXISTS', lease, 'result') == 1 and HEIR_MS)
end

function requests.park(status, result, audit)
    if not is_ours() then return end
    store('token', '', 'status', status, 'result', result, 'audit', audit)
    hold(HEIR_MS)
end

function requests.settle(attempts, first, first_ms, position, position_ms)
    hold(false)
    redis.call('DEL', lease)
    if first ~= '' then
        redis.call('SET', verdict, first, 'NX', 'PX', first_ms)
    elseif attempts ~= '0' then
        store('token', '', 'attempts', attempts) -- A worker that wakes must not start afresh.
    end
    if position == '' then
        redis.call('DEL', audit_index, latest_index)
    else
        redis.call('SET', audit_index, position, 'PX', position_ms)
        redis.call('SET', latest_index, position, 'PX', position_ms)
    end
end

return requests[request](unpack(ARGV, 6)) or {'done', cancelled}
