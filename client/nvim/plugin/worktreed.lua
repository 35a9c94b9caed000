-- Defines the :Worktrees command and starts the plugin with its default options.

vim.api.nvim_create_user_command("Worktrees", function()
  require("worktreed").pick()
end, { desc = "Switch to another worktree" })

require("worktreed").setup()
