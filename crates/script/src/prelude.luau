-- Makes the globals that Redis gives a script, and returns the error handler to run one with.
local native = ...
local type, error, select, rawget, next = type, error, select, rawget, next
local pcall, tostring, setmetatable = pcall, tostring, setmetatable
local info, freeze, concat, format, collectgarbage = debug.info, table.freeze, table.concat, string.format, collectgarbage

-- Numbers as text --------------------------------------------------------------------------------------------------

-- Formats a number as Lua 5.1 does. Other values, and numbers that Luau formats the same way, are
-- returned unchanged.
local function as_text(value)
	if type(value) == "number" and not (value % 1 == 0 and value < 1e14 and value > -1e14) then
		return native.number_text(value)
	end
	return value
end

local function operand(value)
	local kind = type(value)
	if kind == "number" then
		return as_text(value)
	elseif kind ~= "string" then
		error("attempt to concatenate a " .. kind .. " value", 3)
	end
	return value
end

-- `a .. __joint .. b` is evaluated from the right. `__joint .. b` saves `b` in `held` and gives
-- `holder`. Then `a .. holder` gives the result.
local held
local holder = freeze(setmetatable({}, freeze({
	__concat = function(left)
		local right = held
		held = nil
		return (if type(left) == "string" then left else operand(left)) .. right
	end,
})))
_G.__joint = freeze(setmetatable({}, freeze({
	__concat = function(_, right)
		held = if type(right) == "string" then right else operand(right)
		return holder
	end,
})))

function _G.tostring(...)
	local value = ...
	if type(value) == "number" then
		return tostring(as_text(value))
	end
	return if value == native.null then "userdata: (nil)" else tostring(...)
end

function table.concat(list, separator, first, last)
	local copy
	if type(list) == "table" then
		for index, item in next, list do
			if type(item) == "number" and as_text(item) ~= item then
				copy = copy or table.move(list, 1, #list, 1, {})
				copy[index] = as_text(item)
			end
		end
	end
	return concat(copy or list, separator, first, last)
end

function string.format(pattern, ...)
	if type(pattern) ~= "string" then
		return format(pattern, ...)
	end
	local values, index = table.pack(...), 0
	for conversion in string.gmatch(pattern, "%%[-+ #%d.]*(.)") do
		if conversion ~= "%" then
			index += 1
			if conversion == "s" or conversion == "q" then
				values[index] = as_text(values[index])
			end
		end
	end
	return format(pattern, unpack(values, 1, values.n))
end

-- Errors -----------------------------------------------------------------------------------------------------------

local function message_of(problem)
	if type(problem) == "table" then
		return rawget(problem, "err") or problem
	end
	return if type(problem) == "userdata" then tostring(problem) else problem
end

local function with_message(succeeded, ...)
	if succeeded then
		return true, ...
	end
	return false, message_of((...))
end

function _G.pcall(...)
	return with_message(pcall(...))
end

local function raise_unless(succeeded, ...)
	if not succeeded then
		error((...), 3)
	end
	return ...
end

-- Wraps a library's native functions (see `library.rs`), so that a `false, message` result is
-- raised as an error.
local function raising(library)
	for name, call in next, library do
		library[name] = function(...)
			return raise_unless(call(...))
		end
	end
	return library
end

-- Libraries --------------------------------------------------------------------------------------------------------

local function new_json()
	local json = raising(native.new_json())
	json.null, json.new, json._NAME, json._VERSION = native.null, new_json, "cjson", "2.1.0"
	return json
end

_G.cjson, _G.cmsgpack, _G.struct, _G.bit = new_json(), raising(native.cmsgpack), raising(native.struct), raising(native.bit)
_G.os = { clock = os.clock }
_G._VERSION = "Lua 5.1"
_G.loadstring = native.compile
math.mod, string.gfind = math.fmod, string.gmatch

function _G.load(reader)
	local parts = {}
	repeat
		local part = reader()
		table.insert(parts, part)
	until part == nil or part == ""
	return native.compile(concat(parts))
end

-- Only "count" does anything, so that a script cannot stop the collector for later scripts.
function _G.collectgarbage(option)
	if option == "count" then
		return collectgarbage("count")
	end
	return 0
end

local redis = {
	LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3,
	REPL_NONE = 0, REPL_AOF = 1, REPL_SLAVE = 2, REPL_REPLICA = 2, REPL_ALL = 3,
	REDIS_VERSION = "8.8.0", REDIS_VERSION_NUM = 0x080800,
}
_G.redis = redis
redis.call, redis.pcall = native.call, native.pcall

local function require_that(holds, message)
	if not holds then
		error({ err = "ERR " .. message })
	end
end

function redis.status_reply(...)
	if select("#", ...) ~= 1 or type((...)) ~= "string" then
		return { err = "ERR wrong number or type of arguments" }
	end
	return { ok = ... }
end

function redis.error_reply(...)
	local reply = redis.status_reply(...)
	if reply.err then
		return reply
	end
	local text = string.match(reply.ok, "^%-?(.-)[\r\n]*$")
	return { err = if string.find(text, " ", 1, true) then text else "ERR " .. text }
end

local function is_text(value)
	return type(value) == "string" or type(value) == "number"
end

function redis.sha1hex(...)
	require_that(select("#", ...) == 1, "wrong number of arguments")
	return native.sha1(if is_text(...) then as_text(...) else "")
end

function redis.setresp(...)
	require_that(select("#", ...) == 1, "redis.setresp() requires one argument.")
	require_that(tonumber(...) == 2 or tonumber(...) == 3, "RESP version must be 2 or 3.")
	native.use_resp3(tonumber(...) == 3)
end

function redis.log(level, ...)
	require_that(select("#", ...) > 0, "redis.log() requires two arguments or more.")
	require_that(tonumber(level), "First argument must be a number (log level).")
	require_that(tonumber(level) >= 0 and tonumber(level) <= 3, "Invalid log level.")
	local words = {}
	for _, word in next, { ... } do
		if is_text(word) then
			table.insert(words, as_text(word))
		end
	end
	native.log(tonumber(level) // 1, concat(words, " "))
end

-- Every write is logged, and there are no replicas, so these two change nothing.
function redis.set_repl(...)
	require_that(select("#", ...) == 1, "redis.set_repl() requires one argument.")
	local flags = tonumber(...) or 0
	require_that(flags >= 0 and flags <= 3, "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.")
end

function redis.replicate_commands()
	return true
end

-- There is only one user, who may run any command.
function redis.acl_check_cmd(...)
	require_that(native.knows(...), "Invalid command passed to redis.acl_check_cmd()")
	return true
end

-- These two are for the debugger, which is never on.
function redis.breakpoint()
	return false
end

function redis.debug() end

-- The sandbox ------------------------------------------------------------------------------------------------------

local allowed = " _G _VERSION __joint assert bit cjson cmsgpack collectgarbage coroutine error gcinfo getmetatable ipairs load \z
	loadstring math next os pairs pcall rawequal rawget rawset redis select setmetatable string struct table tonumber \z
	tostring type unpack xpcall "
for name, value in next, table.clone(_G) do
	if not string.find(allowed, " " .. name .. " ", 1, true) then
		_G[name] = nil
	elseif type(value) == "table" and value ~= _G and not table.isfrozen(value) then
		freeze(value)
	end
end
-- `stack.rs` fills these two before each run.
_G.KEYS, _G.ARGV = {}, {}
freeze(getmetatable(""))
setmetatable(_G, freeze({
	__index = function(_, name)
		error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
	end,
}))

-- The error handler. Returns the error reply's text, and the line of the script that was running.
return function(problem)
	held = nil
	local text = if type(problem) == "table" then rawget(problem, "err") else "ERR " .. tostring(as_text(problem))
	local level, source, line = 1, nil, nil
	repeat
		level += 1
		source, line = info(level, "sl")
	until source == "user_script" or not source
	return { if type(text) == "string" then text else "ERR unknown error", line }
end
