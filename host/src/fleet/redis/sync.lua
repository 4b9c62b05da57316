-- One exchange with a loop's ledger, by the rules of ledger.rs. script.rs spells the report and the reply.
-- Times are milliseconds on this server's clock.
local loop_key, hosts_key, expiry_key, queue_key, claims_key = unpack(KEYS)
local report = cjson.decode(ARGV[1])
local ONE_WEEK, ONE_DAY_IN_MILLIS = 7 * 24 * 3600, 24 * 3600 * 1000

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function decode(packed)
  return packed and cmsgpack.unpack(packed)
end

local loop = decode(redis.call('GET', loop_key))

-- ARGV[2] is the run_id that the caller was told as it connected, and stands where scripts may not call INFO. A proxy
-- can change the server under a connection, but then the address of a Lua table changes too. That spares the slow INFO.
local server, table_address = ARGV[2], tostring(redis)
if not loop or loop.server ~= server or loop.table_address ~= table_address or server == '' then
  local info = redis.pcall('INFO', 'server')
  server = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or server
end

-- These differ from what was last recorded if any one of the keys has been evicted or deleted.
local host_count, queue_length = redis.call('HLEN', hosts_key), redis.call('LLEN', queue_key)
local function sizes(expiry_count)
  return string.format('%d %d %d', host_count, expiry_count, queue_length)
end

-- Slots granted by a previous server, or before the data was lost, may be in use for one more lease.
if not loop or loop.server ~= server or loop.sizes ~= sizes(redis.call('ZCARD', expiry_key)) then
  redis.call('DEL', hosts_key, expiry_key, queue_key)
  host_count, queue_length = 0, 0
  loop = {
    server = server, opens = now + math.max(report.lease, loop and loop.lease or 0), held = 0,
    limit = loop and loop.limit or 0, maximum = loop and loop.maximum or 0, starts = loop and loop.starts,
    window = 0, db_time = 0, connection_sum = 0, connection_samples = 0,
  }
end

loop.table_address = table_address

-- Hosts are read when first needed, and those that have changed are written back at the end.
local hosts, changed, to_wake, terms_changed, new_starts = {}, {}, {}, false, 0

local function host_by(id)
  if hosts[id] == nil then
    hosts[id] = decode(redis.call('HGET', hosts_key, id))
  end
  return hosts[id]
end

local function wake_all()
  for _, id in ipairs(redis.call('HKEYS', hosts_key)) do to_wake[id] = true end
end

-- Grants that may start an iteration at any moment.
local function unsettled(host)
  return host.granted - math.max(host.received or 0, host.released)
end

local function remove(id)
  local host = host_by(id)
  new_starts = new_starts + (host and unsettled(host) or 0)
  loop.held = loop.held - (host and host.granted - host.released or 0)
  host_count = host_count - redis.call('HDEL', hosts_key, id)
  redis.call('ZREM', expiry_key, id)
  queue_length = queue_length - redis.call('LREM', queue_key, 0, id)
  hosts[id], terms_changed = false, true
  if loop.runner == id or loop.leader == id then wake_all() end
  if loop.runner == id then loop.runner = nil end
  if loop.leader == id then loop.leader = nil end
end

-- Takes in the caller's totals, and returns its record unless its session has lapsed or it is leaving.
local function receive()
  local host = host_by(report.id)
  if host and host.sequence >= report.sequence then return nil end -- overtaken by a later report
  if host and (report.leaving or host.session ~= report.session) then
    remove(report.id)
    host = nil
  end
  if not host then
    if report.leaving or not report.opening then return nil end
    host = {
      session = report.session, channel = report.channel, lease = report.lease,
      granted = 0, released = 0, queued = 0,
      db_time = 0, connection_sum = 0, connection_samples = 0,
    }
    hosts[report.id], host_count, loop.keys_renewed = host, host_count + 1, nil
  end
  changed[report.id] = host
  host.name = host.name or report.host_name
  host.sequence = report.sequence
  loop.held = loop.held - (report.released - host.released)
  host.released = report.released
  new_starts = new_starts + report.started - (host.started or 0)
  host.received, host.started = report.received, report.started
  for _, total in ipairs({ 'db_time', 'connection_sum', 'connection_samples' }) do
    loop[total] = loop[total] + report[total] - host[total]
    host[total] = report[total]
  end
  for name, value in pairs(report.terms) do
    terms_changed = terms_changed or not host.terms or host.terms[name] ~= value
  end
  host.terms = report.terms
  redis.call('ZADD', expiry_key, string.format('%d', now + report.lease), report.id)
  return host
end

-- Where hosts disagree, the strictest value holds. -1 stands for a value that is not set.
local function agree_terms()
  local function least(a, b)
    return (a < 0 or (b >= 0 and b < a)) and b or a
  end
  local agreed = { lanes = 0, maximum = -1, db_budget = -1, connection_budget = -1, window = 0, singleton = false }
  loop.lease, agreed.rate_count, agreed.rate_span = 0, 0, 0
  for _, id in ipairs(redis.call('ZRANGE', expiry_key, 0, -1)) do
    local terms = host_by(id).terms
    loop.lease = math.max(loop.lease, host_by(id).lease)
    agreed.lanes = agreed.lanes + terms.lanes
    agreed.window = math.max(agreed.window, terms.window)
    agreed.singleton = agreed.singleton or terms.singleton
    if (terms.rate_count or 0) > 0 then
      agreed.rate_count = agreed.rate_count > 0 and math.min(agreed.rate_count, terms.rate_count) or terms.rate_count
      agreed.rate_span = math.max(agreed.rate_span, terms.rate_span)
    end
    for _, name in ipairs({ 'maximum', 'db_budget', 'connection_budget' }) do
      agreed[name] = least(agreed[name], terms[name])
    end
  end
  if agreed.lanes == 0 then return end
  local maximum = agreed.maximum >= 0 and agreed.maximum or agreed.lanes
  loop.terms, loop.budgeted = agreed, agreed.db_budget >= 0 or agreed.connection_budget >= 0
  loop.limit = (loop.budgeted and loop.limit < loop.maximum) and math.min(loop.limit, maximum) or maximum
  loop.maximum = maximum
end

-- The first host to come after a window's end gets its totals, and reports the step that it decides on.
local function throttle(reply)
  if report.step and report.step.window == loop.window then
    loop.limit = math.min(report.step.to, loop.maximum)
    reply.stepped = true
  end
  if not loop.budgeted then
    loop.window_ends = nil
    return
  end
  if loop.window_ends and now < loop.window_ends then return end
  if loop.window_ends then
    loop.window = loop.window + 1
    reply.ended = {
      window = loop.window, terms = loop.terms, db_time = loop.db_time,
      connection_sum = loop.connection_sum, connection_samples = loop.connection_samples,
    }
  end
  loop.window_ends = math.max(now, loop.opens) + loop.terms.window
  loop.db_time, loop.connection_sum, loop.connection_samples = 0, 0, 0
end

local function pass_lock(may_take_it)
  if loop.runner == report.id then
    if report.book or not report.locks_runs then wake_all() end
    if not report.locks_runs then loop.runner = nil end
    if report.book then loop.book = report.book end
  elseif report.locks_runs and may_take_it then
    loop.runner = loop.runner or report.id
  end
end

-- Hosts of release 0.1 take the same lock, and know only this set of the times that are used up. Keeping the two in
-- step lets a fleet be upgraded one host at a time, with no time run twice.
local function follow_claims()
  local newest = tonumber(redis.call('ZRANGE', claims_key, -1, -1)[1])
  if report.book then
    redis.call('ZADD', claims_key, now, string.format('%d', loop.book.settled))
    redis.call('ZREMRANGEBYRANK', claims_key, 0, -1001)
    redis.call('EXPIRE', claims_key, ONE_WEEK)
  elseif newest then
    loop.book.settled = math.max(loop.book.settled, newest)
  end
end

-- The queue holds one entry for each of a host's waiting lanes. The caller's new ones are written only if they must wait.
local joining = 0

local function requeue(host, waiting)
  if waiting < host.queued then
    queue_length = queue_length - redis.call('LREM', queue_key, waiting - host.queued, report.id)
  end
  joining, host.queued = math.max(0, waiting - host.queued), waiting
end

local function next_in_queue()
  if queue_length > 0 then
    queue_length = queue_length - 1
    return redis.call('LPOP', queue_key)
  elseif joining > 0 then
    joining = joining - 1
    return report.id
  end
end

local function is_spent()
  return loop.limit == 1 and loop.terms.db_budget >= 0 and loop.db_time >= loop.terms.db_budget
end

local function rate_span()
  return loop.terms and (loop.terms.rate_count or 0) > 0 and loop.terms.rate_span
end

-- Keeps the starts of the last span in groups, as rate.rs does, and returns how many more the rate allows.
local function record_starts(span)
  if not span then
    if not loop.starts then return math.huge end
    span, new_starts = ONE_WEEK * 1000, 0
  end
  local kept, counted = {}, new_starts
  for _, group in ipairs(loop.starts or {}) do
    if group.last + span > now then
      table.insert(kept, group)
      counted = counted + group.count
    end
  end
  local newest = kept[#kept]
  if new_starts > 0 and newest and (now - newest.first) * 64 < span then
    newest.last, newest.count = math.max(now, newest.last), newest.count + new_starts
  elseif new_starts > 0 then
    table.insert(kept, { first = now, last = now, count = new_starts })
  end
  if not rate_span() then
    loop.starts = kept[1] and kept
    return math.huge
  end
  loop.starts = kept
  for _, id in ipairs(redis.call('ZRANGE', expiry_key, 0, -1)) do counted = counted + unsettled(host_by(id)) end
  return loop.terms.rate_count - counted
end

local starts_left

local function grant()
  while now >= loop.opens and loop.held < loop.limit and not is_spent() and starts_left > 0 do
    local id = next_in_queue()
    if not id then return end
    local host = host_by(id)
    host.queued, host.granted, loop.held = host.queued - 1, host.granted + 1, loop.held + 1
    starts_left, to_wake[id], changed[id] = starts_left - 1, true, host
  end
end

if now >= (loop.first_expiry or 0) then
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', expiry_key, '-inf', now)) do remove(id) end
end
local caller = receive()
local span_before = rate_span()
if terms_changed then agree_terms() end
starts_left = record_starts(rate_span() or span_before)

local reply = {}
if caller then
  throttle(reply)
  loop.leader = loop.terms.singleton and (loop.leader or loop.runner or report.id) or nil
  local standing_by = loop.terms.singleton and loop.leader ~= report.id
  pass_lock(now >= loop.opens and not standing_by)
  if loop.book then follow_claims() end
  reply.has_lock, reply.book = loop.runner == report.id, loop.book
  local holder = loop.leader or loop.runner
  reply.holder = holder and holder ~= report.id and (host_by(holder) or {}).name or nil
  requeue(caller, standing_by and 0 or math.max(0, report.wanted - caller.granted))
  reply.obstacle = (now < loop.opens and 'not-open') or (standing_by and 'standing-by')
    or (is_spent() and 'budget-spent') or nil
end
if loop.terms then grant() end

for id in pairs(to_wake) do
  local host = id ~= report.id and host_by(id)
  if host then redis.call('PUBLISH', host.channel, id) end
end
for id, host in pairs(changed) do redis.call('HSET', hosts_key, id, cmsgpack.pack(host)) end
for _ = 1, joining do queue_length = redis.call('RPUSH', queue_key, report.id) end
if joining > 0 then redis.call('EXPIRE', queue_key, ONE_WEEK) end
if now >= (loop.keys_renewed or 0) + ONE_DAY_IN_MILLIS then
  loop.keys_renewed = now
  redis.call('EXPIRE', hosts_key, ONE_WEEK)
  redis.call('EXPIRE', expiry_key, ONE_WEEK)
end
local first_expiry = tonumber(redis.call('ZRANGE', expiry_key, '0', '0', 'WITHSCORES')[2])
loop.sizes, loop.first_expiry = sizes(host_count), first_expiry
redis.call('SET', loop_key, cmsgpack.pack(loop), 'EX', ONE_WEEK)
if not caller then return 'null' end

reply.news_in = math.min(first_expiry, loop.window_ends or first_expiry, now < loop.opens and loop.opens or first_expiry) - now
if starts_left <= 0 then
  reply.obstacle = reply.obstacle or 'rate-reached'
  if loop.starts[1] then reply.news_in = math.min(reply.news_in, loop.starts[1].last + loop.terms.rate_span - now) end
end
reply.granted, reply.limit, reply.maximum = caller.granted, loop.limit, loop.maximum
return cjson.encode(reply)
