import sys
import traceback


def main(version_base):
    def decorate(function):
        def run():
            try:
                function({})
            except Exception:
                traceback.print_exc()
                sys.exit(1)

        return run

    return decorate
