-- Shows the state of the editor's worktree, warns of agents that work in it, and switches between
-- worktrees. The plugin subscribes to the repository that the editor's directory is in.

local address = require("worktreed.address")
local connection = require("worktreed.connection")
local M = {}

local RETRY_MS = 2000

local options = {}
local worktrees = {}
-- These are the editor's last known directory and its repository. A new connection subscribes to
-- the repository, which still exists after the directory's worktree has been removed.
local directory, repository
-- The user is told of each agent only once for each checkout.
local announced_agents = {}
local disconnect = function() end

-- Replaces control characters, overrides of text direction, and bytes that are not UTF-8.
local function printable(text)
  return (vim.fn.strtrans(text):gsub("\226\128[\168-\174]", "?"):gsub("\226\129[\166-\169]", "?"))
end

-- Returns, for example, `claude waiting`. A claim, and an agent without hooks, have only a name.
local function describe_agent(agent)
  local has_state = agent.state and agent.state ~= "unknown"
  return has_state and agent.name .. " " .. agent.state or agent.name
end

local function is_waiting(agent)
  return agent.state == "waiting"
end

local function describe(worktree)
  local parts = { worktree.branch or "(detached)" }
  local function add(applies, text)
    parts[#parts + 1] = applies and text or nil
  end
  add((worktree.dirtyCount or 0) > 0, "*" .. tostring(worktree.dirtyCount))
  add((worktree.ahead or 0) > 0, "+" .. tostring(worktree.ahead))
  add((worktree.behind or 0) > 0, "-" .. tostring(worktree.behind))
  add(worktree.status ~= "ACTIVE", worktree.status:lower())
  add(worktree.operation, "paused " .. tostring(worktree.operation))
  add(#worktree.agents > 0, "[" .. table.concat(vim.tbl_map(describe_agent, worktree.agents), ", ") .. "]")
  return printable(table.concat(parts, " "))
end

--- Returns the worktree that the editor is in, as `subscribe` gives it, or nil.
function M.current()
  local deepest
  for _, worktree in ipairs(worktrees) do
    if vim.startswith(directory .. "/", worktree.path .. "/") and not worktree.bare then
      deepest = deepest and #deepest.path > #worktree.path and deepest or worktree
    end
  end
  return deepest
end

--- Returns a summary such as `fix/login *2 +1 [claude working] | 2 waiting`, which ends with the
--- number of agents that wait for the user in the other worktrees. The summary is empty if there is
--- no daemon, or outside a repository.
function M.text()
  local here, waiting = M.current(), 0
  if not here then
    return ""
  end
  for _, worktree in ipairs(worktrees) do
    if worktree ~= here then
      waiting = waiting + #vim.tbl_filter(is_waiting, worktree.agents)
    end
  end
  return describe(here) .. (waiting > 0 and (" | %d waiting"):format(waiting) or "")
end

--- Returns the summary for use in `%{% %}` in 'statusline', where an unescaped percent sign would
--- start an item.
function M.statusline()
  return (M.text():gsub("%%", "%%%%"))
end

local function update(found)
  worktrees = found
  local here = M.current()
  repository = here and here.repo or repository
  for _, agent in ipairs(here and here.agents or {}) do
    local key = agent.pid .. here.path
    if not announced_agents[key] and options.warn ~= false then
      local text = ("worktreed: %s (pid %d) is working in %s"):format(agent.name, agent.pid, here.id)
      vim.notify(printable(text), vim.log.levels.WARN)
    end
    announced_agents[key] = true
  end
  vim.cmd("redrawstatus!")
  vim.cmd("doautocmd <nomodeline> User WorktreedChanged")
end

local function connect()
  disconnect()
  local disconnect_this
  local function try_again()
    if #worktrees > 0 then
      update({})
    end
    vim.defer_fn(function()
      if disconnect == disconnect_this then
        connect()
      end
    end, RETRY_MS)
  end
  local path = repository or directory
  local request = { jsonrpc = "2.0", id = 1, method = "subscribe", params = { path = path } }
  disconnect_this = connection.open(address.socket_path(options.socket), request, function(message)
    local state = message.result or message.method == "changed" and message.params
    if state then
      update(state.worktrees)
    elseif message.error then
      repository = nil
      try_again()
    end
  end, try_again)
  disconnect = disconnect_this
end

local function follow_directory()
  local now = vim.fn.getcwd()
  if now ~= directory and now ~= "" then
    directory, repository = now, nil
    connect()
  end
end

--- Changes directory to the worktree. If the current file has no unsaved edit and exists in that
--- worktree too, that copy is opened.
function M.switch(worktree)
  local from, file = M.current(), vim.api.nvim_buf_get_name(0)
  vim.api.nvim_set_current_dir(worktree.path)
  if from and vim.startswith(file, from.path .. "/") and not vim.bo.modified then
    local same_file = worktree.path .. file:sub(#from.path + 1)
    if vim.fn.filereadable(same_file) == 1 then
      vim.cmd("edit " .. vim.fn.fnameescape(same_file))
    end
  end
end

-- Returns a worktree's line in the picker, which ends with what its agents wait for or work on.
local function picker_line(worktree)
  local parts = { printable(worktree.id), describe(worktree) }
  for _, agent in ipairs(worktree.agents) do
    local note = agent.detail or agent.task
    parts[#parts + 1] = note and printable(note) or nil
  end
  return table.concat(parts, "  ")
end

-- Returns the worktrees in which an agent waits, then those in which one has failed, then the rest.
local function most_urgent_first(given)
  local groups = { waiting = {}, failed = {}, rest = {} }
  for _, worktree in ipairs(given) do
    table.insert(groups[(worktree.attention or {})[1]] or groups.rest, worktree)
  end
  return vim.list_extend(vim.list_extend(groups.waiting, groups.failed), groups.rest)
end

function M.pick()
  local choices = vim.tbl_filter(function(each) return not (each.bare or each.missing) end, worktrees)
  if #choices == 0 then
    return vim.notify("worktreed: no repository here, or no daemon (`worktreectl daemon start`)")
  end
  vim.ui.select(most_urgent_first(choices), {
    prompt = "Worktree",
    format_item = picker_line,
  }, function(chosen)
    if chosen then
      M.switch(chosen)
    end
  end)
end

--- Starts the plugin. The option `socket` is the path of the daemon's socket, if that is not the
--- default one. Setting `warn` to false turns off the warnings about agents.
function M.setup(given)
  options = given or options
  local group = vim.api.nvim_create_augroup("worktreed", {})
  vim.api.nvim_create_autocmd("DirChanged", { group = group, callback = function() follow_directory() end })
  -- Without a listener, firing the event would print a message that there is none.
  vim.api.nvim_create_autocmd("User", { group = group, pattern = "WorktreedChanged", command = ":" })
  directory, worktrees = nil, {}
  follow_directory()
end

return M
