"""Hydra catches the program's exception, prints it and exits 1."""

import hydra
import pytorch_loop


@hydra.main(version_base=None)
def main(config):
    pytorch_loop.main()


main()
