-- Speaks JSON-RPC to the daemon, one message a line. No function here stalls the editor or shows an
-- error: a connection that fails is simply closed.

local uv = vim.uv or vim.loop
local M = {}

-- A byte of a file name that is not UTF-8 arrives as half of a surrogate pair, which Neovim's
-- decoder refuses. This function puts the original byte in its place.
local function with_raw_bytes(line)
  local pair_ends_at
  return (line:gsub("()\\(.)(%x?%x?%x?%x?)", function(at, kind, digits)
    local point = kind == "u" and tonumber(digits, 16) or 0
    if point >= 0xD800 and point < 0xDC00 then
      pair_ends_at = at + 6
    elseif point >= 0xDC80 and point <= 0xDCFF and at ~= pair_ends_at then
      return string.char(point - 0xDC00)
    end
  end))
end

--- Sends `request`, then calls `on_message` for each message that arrives, and `on_close` once.
--- Both callbacks run on the main loop, where the editor's API may be used. Returns a function that
--- closes the connection, after which neither callback is called.
function M.open(path, request, on_message, on_close)
  local pipe, received, is_active = uv.new_pipe(false), "", true
  local function schedule(callback, value)
    vim.schedule(function()
      if is_active then
        callback(value)
      end
    end)
  end
  local function close()
    if not pipe:is_closing() then
      pipe:close()
      schedule(on_close)
    end
  end

  local function read(err, chunk)
    if err or not chunk then
      return close()
    end
    local lines = vim.split(received .. chunk, "\n", { plain = true })
    received = table.remove(lines)
    for _, line in ipairs(lines) do
      local ok, message = pcall(vim.json.decode, with_raw_bytes(line), { luanil = { object = true } })
      if ok then
        schedule(on_message, message)
      end
    end
  end

  local text = vim.json.encode(request) .. "\n"
  uv.fs_stat(path, function(_, stat)
    if pipe:is_closing() or not stat or stat.uid ~= uv.getuid() then
      return close()
    end
    pipe:connect(path, function(err)
      if err then
        return close()
      end
      pipe:read_start(read)
      pipe:write(text)
    end)
  end)

  return function()
    is_active = false
    close()
  end
end

return M
