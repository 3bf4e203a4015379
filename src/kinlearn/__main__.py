from kinlearn.cli import run

run()
