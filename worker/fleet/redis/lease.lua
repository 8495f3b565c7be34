-- The runner's requests to Redis. This follows offers.lua in one script. The further keys that
-- only workers use, beside those of the board:
--
--   P lease:RECORD  hash    token, until and deadline (by Redis's clock), attempts, history, noted,
--                           taken_over; its owner, and what it offered: job, offer, identity and
--                           batch; and status, result and audit while a result is parked
--   P holder:JOB    string  the lease key of the record that waits or runs under this identity
--   P verdict:JOB   string  see repeat.h
--   P restored      string  see restore.h
--   P owners        zset    worker that is in the consumer group -> when Kafka gives it up
--
-- A request for one job goes on with its token, RECORD, JOB, batch, TENANT BATCH as in an offer,
-- and 1 if it is foreign. Its answer is {word, cancelled, attempts, ...}.

local HEIR_MS = 3 * lease_ms -- How long a repeat waits for a job that nobody has a lease on.
local ROSTER_MS = 5000
local OWNERS_MIN, WORKERS_FOR_AN_OWNER = 2, 8
local REAP_MAX, SURVEY_MAX = 200, 4
local FIELDS = {'token', 'until', 'attempts', 'history', 'taken_over', 'noted', 'owner', 'offer',
                'status'}

local function load(name)
    local job = {name = name, key = P .. 'lease:' .. name}
    for i, value in ipairs(call('HMGET', job.key, unpack(FIELDS))) do job[FIELDS[i]] = value end
    return job
end

local function store(job, ...)
    call('HSET', job.key, ...)
    call('PEXPIRE', job.key, KEY_MS)
end

local function is_cancelled(job)
    local place, offset, stamp = job.name:match('^(.*):(%d+):(-?%d+)$')
    for _, key in ipairs({P .. 'cancel-job:' .. job.identity, P .. 'cancel-batch:' .. job.batch}) do
        local last = call('HGET', key, place)
        if last and tonumber(offset) < tonumber(last) and
            tonumber(stamp) < tonumber(call('HGET', key, place .. '@' .. last) or math.huge) then
            return 1
        end
    end
    return 0
end

local function verdict_of(job)
    return call('GET', P .. 'verdict:' .. job.identity)
end

-- Holds the identity for `ms`, or lets it go. False if another record has it.
local function hold(job, ms)
    local holder = P .. 'holder:' .. job.identity
    if (call('GET', holder) or job.key) ~= job.key then return false end
    if ms then call('SET', holder, job.key, 'PX', ms) else call('DEL', holder) end
    return true
end

local function has_other_holder(job, token)
    return job.token and job.token ~= '' and job.token ~= token
end

-- A silence may have kept its holder from renewing it.
local function is_leased(job, token)
    return has_other_holder(job, token) and
        (tonumber(job['until']) > now or is_recovering(lease_ms))
end

-- No token means that Redis was wiped, unless the job has been settled.
local function is_ours(job)
    return job.token == job.our_token or (not job.token and not verdict_of(job))
end

local function withdraw(job)
    return job.offer and call('ZREM', offers, job.offer) == 1
end

local function tell_owner(job, attempts)
    post(job.owner, attempts .. ' ' .. job.name)
end

local function answer(job, word, ...)
    return {word, job.cancelled, tonumber(job.attempts or -1), ...}
end

local function grant(job, token)
    local expired = has_other_holder(job, token)
    store(job, 'token', token, 'until', now + lease_ms)
    if expired then store(job, 'taken_over', 1) end
    return answer(job, 'done', job.history or '', expired and 1 or 0,
                  (expired or job.taken_over) and 1 or 0)
end

-- Whether a count may be from an older copy of Redis. One that was stored on release is doubted
-- only for a job with network access, since that may cost the job an attempt.
local function may_be_outdated(job, online)
    local since = is_recovering(lease_ms)
    return since and (job.token ~= '' or (online and tonumber(job['until'] or 0) < since))
end

local for_job = {}

-- `known` is the owner's count of attempts, and `permit` the one that it has noted in Kafka.
function for_job.claim(job, known, permit, max_attempts, late, was_elsewhere, online, lane, terms,
                       record)
    if call('EXISTS', P .. 'restored') == 0 then return answer(job, 'unrestored') end
    if job.status then
        hold(job, lease_ms)
        store(job, 'token', job.our_token, 'until', now + lease_ms, 'owner', worker)
        local result, audit = unpack(call('HMGET', job.key, 'result', 'audit'))
        return answer(job, 'parked', tonumber(job.status), result, audit)
    end
    -- Redis has lost the count, or is an older copy. Kafka's does not say how the attempts ended.
    if tonumber(known) > tonumber(job.attempts or 0) and
        (not job.attempts or may_be_outdated(job, online == '1')) then
        job.attempts, job.history = known, '?'
        store(job, 'attempts', known, 'history', '?')
    end
    local may_be_running = not job.token and (was_elsewhere == '1' or known ~= '0')
    if is_leased(job, job.our_token) or (may_be_running and is_recovering(lease_ms)) then
        store(job, 'owner', worker)
        if permit ~= '0' and permit == job.attempts then store(job, 'noted', permit) end
        return answer(job, 'elsewhere')
    end
    if job.token then vacate(job.seat) end
    local first_verdict = verdict_of(job)
    if first_verdict or (not hold(job, HEIR_MS) and job.cancelled == 0) then
        withdraw(job)
        return first_verdict and answer(job, 'repeated', first_verdict) or answer(job, 'busy')
    end
    local exhausted = tonumber(job.attempts or 0) >= tonumber(max_attempts)
    if job.cancelled == 1 or late == '1' or exhausted then
        withdraw(job)
        return grant(job, job.our_token)
    end
    if job.offer then
        store(job, 'owner', worker)
    elseif record == '' then
        return answer(job, 'unknown')
    else
        job.offer = string.format('%s%s%s%016.0f%s %s', lane, job.share, MAIN_LINE, now_us, terms,
                                  job.name)
        store(job, 'owner', worker, 'offer', job.offer, 'job', record, 'identity', job.identity,
              'batch', job.batch)
    end
    if job.token == job.our_token then store(job, 'token', '') end
    add(offers, 0, job.offer)
    if job.token then ring(find_idle(job.offer)) end
    return answer(job, job.offer:sub(18, 25) == MAIN_LINE and 'offered' or 'aside')
end

-- Kafka's note was of the old count.
local function count(job, attempts, history)
    if job.noted and attempts ~= job.attempts then
        job.noted = false
        call('HDEL', job.key, 'noted')
    end
    return 'attempts', attempts, 'history', history
end

function for_job.keep(job, attempts, history, length_ms, left_ms, occupies)
    if not is_ours(job) then return answer(job, 'busy') end
    store(job, 'token', job.our_token, 'until', now + length_ms, 'deadline', now + left_ms,
          count(job, attempts, history))
    hold(job, length_ms)
    if occupies == '1' then occupy(job.seat, now + length_ms) else vacate(job.seat) end
    local is_news = withdraw(job) or attempts ~= job.attempts
    if is_news and job.foreign then tell_owner(job, attempts) end
    return {'done', job.cancelled, tonumber(job.noted or -1)}
end

local function give_up(job, ...)
    store(job, 'token', '', 'until', now, ...)
    vacate(job.seat)
    withdraw(job)
    hold(job, HEIR_MS)
    if job.foreign then tell_owner(job, -1) end
    return answer(job, 'busy')
end

function for_job.drop(job, attempts, history)
    if not is_ours(job) then return answer(job, 'busy') end
    return give_up(job, count(job, attempts, history))
end

-- Returns the offer too, if it made one.
local function release(job, attempts, history, needs)
    local offers_again = is_ours(job) and job.offer and not job.status
    return for_job.drop(job, attempts, history), offers_again and put_back(job.offer, needs)
end

function for_job.release(job, attempts, history)
    return (release(job, attempts, history))
end

-- A failure is a refusal of this one job.
function for_job.fail(job, attempts, history)
    local needs = redis.sha1hex(job.name):sub(1, 8)
    refuse(needs)
    return (release(job, attempts, history, needs))
end

function for_job.refuse(job, attempts, history)
    if job.offer then refuse(needs_of(job.offer)) end
    if is_ours(job) and job.offer and is_hopeless(job.offer) then return answer(job, 'done') end
    local said, offer = release(job, attempts, history, job.offer and needs_of(job.offer))
    if offer then dispute(offer) end
    return said
end

function for_job.spare(job, attempts, history)
    if is_ours(job) and not (job.offer and find_idle(job.offer)) then return answer(job, 'done') end
    return (release(job, attempts, history))
end

function for_job.park(job, attempts, status, result, audit)
    if is_ours(job) then
        give_up(job, 'attempts', attempts, 'status', status, 'result', result, 'audit', audit)
    end
    return answer(job, 'done')
end

function for_job.settle(job, attempts, verdict, verdict_ms, id, position, position_ms)
    hold(job, false)
    withdraw(job)
    vacate(job.seat)
    call('DEL', job.key)
    if verdict ~= '' then
        call('SET', P .. 'verdict:' .. job.identity, verdict, 'NX', 'PX', verdict_ms)
    elseif attempts ~= '0' then
        store(job, 'token', '', 'attempts', attempts) -- A worker that wakes must not start afresh.
    end
    for _, index in ipairs({P .. 'audit:' .. job.identity, P .. 'latest:' .. id}) do
        if position == '' then
            call('DEL', index)
        else
            call('SET', index, position, 'PX', position_ms)
        end
    end
    return answer(job, 'done')
end

local for_worker = {}

-- Returns a list of the job's record, JOB, batch and TENANT BATCH, its bytes, and the answer to a
-- claim; or nothing if the offer is out of date.
local function take_one(offer, token)
    call('ZREM', offers, offer)
    local job = load(select(3, terms_of(offer)))
    if job.offer ~= offer or job.status or is_leased(job, token) then return end
    local record
    job.identity, job.batch, record = unpack(call('HMGET', job.key, 'identity', 'batch', 'job'))
    if verdict_of(job) or not hold(job, lease_ms) then return tell_owner(job, -1) end
    job.cancelled = is_cancelled(job)
    occupy(offer:sub(2, 17) .. job.name, now + lease_ms)
    if job.owner ~= worker then tell_owner(job, job.attempts or 0) end
    return {job.name, job.identity, job.batch, offer:sub(2, 17), record, grant(job, token)}
end

-- A worker with no free slot must have its say too, or a job that nobody can run would wait for it.
local function survey(accept, samples)
    for _, line in ipairs(call('SRANDMEMBER', P .. 'disputed', SURVEY_MAX)) do
        local offer = first(line)
        if not offer then
            call('SREM', P .. 'disputed', line)
        elseif not has_refused(worker, offer) then
            local record = call('HGET', P .. 'lease:' .. select(3, terms_of(offer)), 'job')
            samples[#samples + 1] = record and {needs_of(offer), record} or nil
            if not record then call('ZREM', offers, offer) end
        elseif is_hopeless(offer) then
            local most = select(2, terms_of(offer))
            if most == 0 or count_running(offer:sub(2, 9)) < most then accept(offer) end
        end
    end
end

-- Returns the jobs that it took and the samples to judge, or nothing while Redis is not restored.
function for_worker.take(token, wanted, interactive, surveys, ...)
    for _, seat in ipairs({...}) do vacate(seat) end
    pulse()
    if call('EXISTS', P .. 'restored') == 0 then return {} end
    local taken, samples = {}, {}
    local function accept(offer)
        local job = take_one(offer, token)
        taken[#taken + 1] = job
        return job
    end
    serve('0', wanted - serve('1', tonumber(interactive), accept), accept)
    if #taken < tonumber(wanted) then
        add(hungry, now, worker)
    else
        call('ZREM', hungry, worker)
        for _ = 1, math.min(call('ZCARD', offers), 2) do -- Each of those wakes two more.
            if not ring(find_idle()) then break end
        end
    end
    if surveys == '1' then survey(accept, samples) end
    return {taken, samples}
end

function for_worker.vote(needs)
    refuse(needs)
    return 1
end

-- An expired lease stays its holder's until another takes the offer.
local function reap()
    local expired = call('ZRANGEBYSCORE', expiries, 0, now, 'LIMIT', 0, REAP_MAX)
    for _, seat in ipairs(expired) do
        local job = load(seat:sub(17))
        call('ZREM', running, seat)
        call('ZREM', expiries, seat)
        if job.offer and not job.status then put_back(job.offer) end
        if job.owner then tell_owner(job, -1) end
    end
    if #expired > 0 then post(worker, '!') end
end

-- `seat` is whether it is in the group (held), would join it (wanted) or would not (none). Returns
-- when the last silence ended, whether it has a seat, and how many others do.
function for_worker.beat(takes_jobs, seat, seat_ms)
    local roster, owners, since = P .. 'roster', P .. 'owners', pulse()
    for _, set in ipairs({roster, owners}) do call('ZREMRANGEBYSCORE', set, 0, now) end
    call('ZREMRANGEBYSCORE', hungry, 0, now - HUNGER_MS)
    if takes_jobs == '1' then add(roster, now + ROSTER_MS, worker) end
    call('PEXPIRE', roster, KEY_MS)
    if now - since >= lease_ms then reap() end
    call('ZREM', owners, worker)
    local others = call('ZCARD', owners)
    local seats = OWNERS_MIN + math.floor(call('ZCARD', roster) / WORKERS_FOR_AN_OWNER)
    local seated = seat == 'held' or (seat == 'wanted' and others < seats)
    if seated then add(owners, now + seat_ms, worker) end
    return {since, seated and 1 or 0, others}
end

if for_worker[request] then return for_worker[request](unpack(ARGV, 4)) end
local job = load(ARGV[5])
job.our_token, job.identity, job.batch, job.share = ARGV[4], ARGV[6], ARGV[7], ARGV[8]
job.seat, job.foreign = job.share .. job.name, ARGV[9] == '1'
job.cancelled = request ~= 'settle' and request ~= 'park' and is_cancelled(job) or 0
return for_job[request](job, unpack(ARGV, 10))
