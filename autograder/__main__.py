from autograder.cli import main

main(prog_name="loopcraft")
