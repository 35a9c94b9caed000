vim.api.nvim_create_user_command("Worktrees", function()
  require("worktreed").pick()
end, { desc = "Switch to another worktree" })

require("worktreed").setup()
