-- The jobs that wait for a runner, and whose turn it is. lease.lua follows this in one script.
-- The one key is P, the prefix of the board. Beside the keys of lease.lua there are:
--
--   P offers         zset    the offers, all with the score 0, so that they sort as text
--   P running        zset    TENANT BATCH RECORD for each job that occupies a slot, likewise
--   P expiries       zset    the same -> when its lease ends
--   P turns:LANE     string  JSON: what each waiting tenant has had, and where the last walks ended
--   P refusals:NEEDS hash    worker -> when it last could not run a job with those needs
--   P disputed       set     the lines that hold refused offers
--   P roster         zset    worker that takes jobs -> when it is given up for dead
--   P hungry         zset    worker that has a free slot -> when it last found no offer
--   P news:WORKER    list    "!" for new offers, and "ATTEMPTS RECORD" for news of its own jobs
--   P pulse          hash    at: when a worker last called; since: when the last silence ended
--
-- An offer is LANE TENANT BATCH LINE TIME NEEDS, then "WEIGHT MAX_RUNNING RECORD". LANE is one
-- digit, TIME is sixteen, and the rest are hashes of eight. The LINE is zeros until a worker turns
-- the job down, and then its NEEDS, so that others can step over all such jobs at once.

local P = KEYS[1]
local request, worker, lease_ms = ARGV[1], ARGV[2], tonumber(ARGV[3])
local call = redis.call

local KEY_MS = 7 * 24 * 3600 * 1000 -- A lease's key holds the attempts, so it far outlasts it.
local BRIEF_MS = 60000
local HUNGER_MS = 2500
local SILENCE_MS = 1500 -- Even an idle worker calls more often.
local ROLL_CALL_MS = 1200 -- After a silence, every worker is on the roster again by then.
local WALK_MAX = {tenants = 64, batches = 16, lines = 16}
local HORIZON_MS = 1000 -- A running job counts as if it had already run for this much longer.
local DEBT_MAX_MS = 30000
local MAIN_LINE = '00000000'

local offers, running = P .. 'offers', P .. 'running'
local expiries, hungry = P .. 'expiries', P .. 'hungry'

local time = call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)

local function time_of(offer) return tonumber(offer:sub(26, 41)) end
local function needs_of(offer) return offer:sub(42, 49) end

-- The weight, the most that may run, and the record.
local function terms_of(offer)
    local weight, most, name = offer:match('^(%S+) (%S+) (.*)', 50)
    return tonumber(weight), tonumber(most), name
end

local function add(set, score, member)
    if call('ZADD', set, score, member) == 1 then call('PEXPIRE', set, KEY_MS) end
end

local function post(to, news)
    if to and call('RPUSH', P .. 'news:' .. to, news) == 1 then
        call('PEXPIRE', P .. 'news:' .. to, BRIEF_MS)
    end
end

-- After a silence, Redis was away, wiped, or replaced by an older copy. Its offers may then be of
-- jobs that are running, so they go, and the owners make them again. Returns when it ended.
local function pulse()
    local at, since = unpack(call('HMGET', P .. 'pulse', 'at', 'since'))
    local silent_ms = math.abs(now - (at or 0))
    if silent_ms > SILENCE_MS then
        since = now
        call('DEL', offers)
    end
    if silent_ms > 100 then
        call('HSET', P .. 'pulse', 'at', now, 'since', since)
        call('PEXPIRE', P .. 'pulse', KEY_MS)
    end
    return tonumber(since)
end

-- Whether the workers have had less than `ms` to make themselves known again. If so, since when.
local function is_recovering(ms)
    local at, since = unpack(call('HMGET', P .. 'pulse', 'at', 'since'))
    if math.abs(now - (at or 0)) > SILENCE_MS then since = now end
    return now - since < ms and tonumber(since)
end

-- Refusals. One counts only against the jobs that were offered before it, so that a worker which
-- has been given an image since is not held to its word.

local function refuse(needs)
    call('HSET', P .. 'refusals:' .. needs, worker, now_us)
    call('PEXPIRE', P .. 'refusals:' .. needs, 10 * BRIEF_MS)
end

local function has_refused(who, offer)
    return tonumber(call('HGET', P .. 'refusals:' .. needs_of(offer), who) or 0) >= time_of(offer)
end

local function is_hopeless(offer)
    for _, other in ipairs(call('ZRANGEBYSCORE', P .. 'roster', now, '+inf')) do
        if not has_refused(other, offer) then return false end
    end
    return not is_recovering(ROLL_CALL_MS)
end

local function shuns(offer)
    return has_refused(worker, offer) and not is_hopeless(offer)
end

-- The idle worker that has waited longest, of those that have not refused `offer`, if one is given.
local function find_idle(offer)
    local most = offer and 64 or 2
    local idle = call('ZRANGEBYSCORE', hungry, now - HUNGER_MS, '+inf', 'LIMIT', 0, most)
    for _, other in ipairs(idle) do
        if other ~= worker and not (offer and has_refused(other, offer)) then return other end
    end
end

local function ring(other)
    if other then call('ZREM', hungry, other) end
    post(other, '!')
    return other
end

-- Puts an offer back at its old place in time, or with `needs` in the line for those.
local function put_back(offer, needs)
    if needs then
        call('ZREM', offers, offer)
        offer = offer:sub(1, 17) .. needs .. offer:sub(26, 41) .. needs .. offer:sub(50)
        call('HSET', P .. 'lease:' .. select(3, terms_of(offer)), 'offer', offer)
    end
    add(offers, 0, offer)
    ring(find_idle(offer))
    return offer
end

local function dispute(offer)
    call('SADD', P .. 'disputed', offer:sub(1, 25))
    call('PEXPIRE', P .. 'disputed', KEY_MS)
end

-- Shares.

local function occupy(seat, until_ms)
    add(running, 0, seat)
    add(expiries, until_ms, seat)
end

local function vacate(seat)
    if call('ZREM', running, seat) == 1 then call('ZREM', expiries, seat) end
end

local function count_running(prefix)
    return call('ZLEXCOUNT', running, '[' .. prefix, '(' .. prefix .. '~')
end

-- The first offer with this prefix, or the first whose next field is beyond `after`.
local function first(prefix, after)
    local from = after and '[' .. prefix .. after .. '~' or '[' .. prefix
    return call('ZRANGEBYLEX', offers, from, '(' .. prefix .. '~', 'LIMIT', 0, 1)[1]
end

-- Walks once round the values of the field that follows `prefix`, from the one after `cursor`.
-- Gives each with its first offer.
local function walk(prefix, cursor, most)
    local at, wrapped = cursor, not cursor
    return function()
        most = most - 1
        if most < 0 or (wrapped and cursor and at == cursor) then return end
        local offer = first(prefix, at)
        if not offer and not wrapped then offer, wrapped = first(prefix), true end
        at = offer and offer:sub(#prefix + 1, #prefix + 8)
        if at and not (wrapped and cursor and at > cursor) then return at, offer end
    end
end

-- The oldest offer of a batch that this worker may take. `head` is the batch's first.
local function pick_in_batch(prefix, head)
    local best, line = nil, MAIN_LINE
    while head and head:sub(18, 25) == MAIN_LINE and not best do
        if shuns(head) then
            local name = select(3, terms_of(head))
            if call('EXISTS', P .. 'lease:' .. name) == 1 then
                dispute(put_back(head, needs_of(head)))
                post(call('HGET', P .. 'lease:' .. name, 'owner'), '-1 ' .. name)
            end
            call('ZREM', offers, head)
            head = first(prefix)
        else
            best = head
        end
    end
    for _ = 1, WALK_MAX.lines do
        head = first(prefix, line)
        if not head then break end
        line = head:sub(18, 25)
        if (not best or time_of(head) < time_of(best)) and not shuns(head) then best = head end
    end
    return best
end

-- The batch with the fewest running jobs goes first, and equals take turns.
local function pick_in_tenant(lane, tenant)
    local best, fewest, last
    for batch, head in walk(lane .. tenant.name, tenant.cursor, WALK_MAX.batches) do
        local count = count_running(tenant.name .. batch)
        local offer = (not best or count < fewest) and pick_in_batch(head:sub(1, 17), head)
        if offer then best, fewest = offer, count end
        last = batch
        if fewest == 0 then break end
    end
    tenant.cursor = best and best:sub(10, 17) or last
    return best
end

-- Each tenant that has offers, with the slot time that it has had for its weight.
local function load_turns(lane)
    local stored = cjson.decode(call('GET', P .. 'turns:' .. lane) or '{}')
    local tenants = {}
    for name, head in walk(lane, stored.cursor, WALK_MAX.tenants) do
        local weight, most = terms_of(head)
        local old = stored[name] or {had = 0, running = 0}
        tenants[#tenants + 1] = {
            name = name, weight = weight, most = most, running = count_running(name),
            had = old.had + old.running * math.max(now - (stored.at or now), 0) / weight,
            cursor = old.cursor,
        }
    end
    return tenants, stored.cursor
end

-- Only differences count. A tenant that could not have been served earns no credit by it.
local function store_turns(lane, tenants, cursor, least)
    local stored = {at = now, cursor = cursor}
    for _, tenant in ipairs(tenants) do
        local had = math.min(math.max(tenant.had - least, 0), DEBT_MAX_MS / tenant.weight)
        stored[tenant.name] = {had = had, running = tenant.running, cursor = tenant.cursor}
    end
    call('SET', P .. 'turns:' .. lane, cjson.encode(stored), 'PX', BRIEF_MS)
end

-- Passes up to `count` offers of a lane to `grant`, which says whether it took each. Returns how
-- many it took.
local function serve(lane, count, grant)
    if count <= 0 or not first(lane) then return 0 end
    local tenants, cursor = load_turns(lane)
    local taken, least = 0, math.huge
    while taken < count do
        local best, lowest
        for _, tenant in ipairs(tenants) do
            local score = tenant.had + tenant.running * HORIZON_MS / tenant.weight
            if not tenant.spent and (tenant.most == 0 or tenant.running < tenant.most) and
                (not best or score < lowest) then
                best, lowest = tenant, score
            end
        end
        if not best then break end
        local offer = pick_in_tenant(lane, best)
        best.spent = not offer
        if offer and grant(offer) then
            taken, best.running, cursor = taken + 1, best.running + 1, best.name
            best.served = true
        end
    end
    for _, tenant in ipairs(tenants) do
        local held_back = tenant.spent or (tenant.most > 0 and tenant.running >= tenant.most)
        if tenant.served or not held_back then least = math.min(least, tenant.had) end
    end
    store_turns(lane, tenants, taken == 0 and tenants[#tenants].name or cursor, least)
    return taken
end

