-- Follows the repository that the editor's directory is in, through the daemon's `subscribe`.

local connection = require("worktreed.connection")
local M = {}

local RETRY_MS = 2000

local options = {}
local worktrees = {}
-- The directory as last seen, and its repository, which outlives a worktree that is removed.
local directory, repository
-- Each agent is told of once in each checkout.
local known = {}
local disconnect = function() end

-- Control characters, overrides of text direction, and bytes that are not UTF-8.
local function plain(text)
  return (vim.fn.strtrans(text):gsub("\226\128[\168-\174]", "?"):gsub("\226\129[\166-\169]", "?"))
end

local function agent_names(worktree)
  return table.concat(vim.tbl_map(function(agent) return agent.name end, worktree.agents), ",")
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
  add(#worktree.agents > 0, "[" .. agent_names(worktree) .. "]")
  return plain(table.concat(parts, " "))
end

--- The worktree that the editor is in, as `subscribe` gives it, or nil.
function M.current()
  local deepest
  for _, worktree in ipairs(worktrees) do
    if vim.startswith(directory .. "/", worktree.path .. "/") and not worktree.bare then
      deepest = deepest and #deepest.path > #worktree.path and deepest or worktree
    end
  end
  return deepest
end

--- Such as `fix/login *2 +1 [claude]`. Empty with no daemon, or outside a repository.
function M.text()
  local worktree = M.current()
  return worktree and describe(worktree) or ""
end

--- The same for `%{% %}` in 'statusline', where a percent sign would start an item.
function M.statusline()
  return (M.text():gsub("%%", "%%%%"))
end

local function show(found)
  worktrees = found
  local here = M.current()
  repository = here and here.repo or repository
  for _, agent in ipairs(here and here.agents or {}) do
    local key = agent.pid .. here.path
    if not known[key] and options.warn ~= false then
      local text = ("worktreed: %s (pid %d) is working in %s"):format(agent.name, agent.pid, here.id)
      vim.notify(plain(text), vim.log.levels.WARN)
    end
    known[key] = true
  end
  vim.cmd("redrawstatus!")
  vim.cmd("doautocmd <nomodeline> User WorktreedChanged")
end

local function connect()
  disconnect()
  local this
  local function try_again()
    if #worktrees > 0 then
      show({})
    end
    vim.defer_fn(function()
      if disconnect == this then
        connect()
      end
    end, RETRY_MS)
  end
  local path = repository or directory
  local request = { jsonrpc = "2.0", id = 1, method = "subscribe", params = { path = path } }
  this = connection.open(options.socket or connection.default_socket(), request, function(message)
    local state = message.result or message.method == "changed" and message.params
    if state then
      show(state.worktrees)
    elseif message.error then
      repository = nil
      try_again()
    end
  end, try_again)
  disconnect = this
end

local function follow()
  local now = vim.fn.getcwd()
  if now ~= directory and now ~= "" then
    directory, repository = now, nil
    connect()
  end
end

--- Changes directory, and opens the current file's namesake there if this one has no unsaved edit.
function M.switch(worktree)
  local from, file = M.current(), vim.api.nvim_buf_get_name(0)
  vim.api.nvim_set_current_dir(worktree.path)
  if from and vim.startswith(file, from.path .. "/") and not vim.bo.modified then
    local namesake = worktree.path .. file:sub(#from.path + 1)
    if vim.fn.filereadable(namesake) == 1 then
      vim.cmd("edit " .. vim.fn.fnameescape(namesake))
    end
  end
end

function M.pick()
  local choices = vim.tbl_filter(function(each) return not (each.bare or each.missing) end, worktrees)
  if #choices == 0 then
    return vim.notify("worktreed: no repository here, or no daemon (`worktreectl daemon start`)")
  end
  vim.ui.select(choices, {
    prompt = "Worktree",
    format_item = function(each) return plain(each.id) .. "  " .. describe(each) end,
  }, function(chosen)
    if chosen then
      M.switch(chosen)
    end
  end)
end

--- `socket`: the daemon's, if it is not the usual one. `warn`: false for no word of coworkers.
function M.setup(given)
  options = given or options
  local group = vim.api.nvim_create_augroup("worktreed", {})
  vim.api.nvim_create_autocmd("DirChanged", { group = group, callback = function() follow() end })
  -- Without a listener, the event would print that there is none.
  vim.api.nvim_create_autocmd("User", { group = group, pattern = "WorktreedChanged", command = ":" })
  directory, worktrees = nil, {}
  follow()
end

return M
