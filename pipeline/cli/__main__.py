from mfpipe.pipeline.cli import main

main(prog_name="mfpipe")
