from worktreed.server.main import main

main()
