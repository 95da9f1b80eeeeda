from hopline.cli.app import main

main()
