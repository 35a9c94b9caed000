-- Finds the path of the daemon's socket. The daemon's own rule is in client/worktreectl/address.py,
-- and the two must agree.

local uv = vim.uv or vim.loop
local M = {}

-- sun_path holds 108 bytes on Linux and 104 on macOS, the final NUL included.
local MAX_PATH_BYTES = uv.os_uname().sysname == "Linux" and 107 or 103
local HALF = 2 ^ 32

local function getenv(name)
  local value = uv.os_getenv(name)
  return value ~= "" and value or nil
end

local function absolute(path)
  local names = {}
  for name in (path:sub(1, 1) == "/" and path or (uv.cwd() or "") .. "/" .. path):gmatch("[^/]+") do
    if name == ".." then
      table.remove(names)
    elseif name ~= "." then
      table.insert(names, name)
    end
  end
  return "/" .. table.concat(names, "/")
end

-- Returns the text's bytes as one number, modulo 2^64 - 59, in hexadecimal. The number is kept in
-- two halves, because a Lua number is exact only up to 2^53.
local function hash(text)
  local high, low = 0, 0
  for at = 1, #text do
    high, low = high * 256, low * 256 + text:byte(at)
    while low >= HALF or high >= HALF do
      high, low = high + math.floor(low / HALF), low % HALF
      high, low = high % HALF, low + 59 * math.floor(high / HALF)
    end
  end
  if high == HALF - 1 and low >= HALF - 59 then
    high, low = 0, low - (HALF - 59)
  end
  return high > 0 and ("%x%08x"):format(high, low) or ("%x"):format(low)
end

local function private_directory(parent)
  return ("%s/worktreed-%d"):format(parent, uv.getuid())
end

--- Returns the socket's path, which is `given` unless that is nil. A path that is too long for a
--- socket is replaced by a short one, named after its hash.
function M.socket_path(given)
  local runtime, temporary = getenv("XDG_RUNTIME_DIR"), private_directory(getenv("TMPDIR") or "/tmp")
  local default = runtime and runtime .. "/worktreed/socket" or temporary .. "/socket"
  local path = absolute(given or getenv("WORKTREED_SOCKET") or default)
  if #path <= MAX_PATH_BYTES then
    return path
  end
  local short = absolute(temporary .. "/" .. hash(path))
  return #short <= MAX_PATH_BYTES and short or private_directory("/tmp") .. "/" .. hash(path)
end

return M
