from voxport.cli import main

main()
