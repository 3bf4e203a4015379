from kinlearn.cli import main

main()
