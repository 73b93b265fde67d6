from rarefed.commands.main import main

main()
