from depthcli.cli import main

main(prog_name="depthcli")
