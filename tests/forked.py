"""Processes and notebook kernels that are forked from one that has imported the libraries, which saves seconds each."""

import multiprocessing
import os
import sys
import time

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["nbsupport.train.classifiers", "nbsupport.measure.bias.audits", "nbsupport.show", "ipykernel.kernelapp", "pytest"]
)


def _be_a_kernel(arguments, environment, folder):
    os.setsid()  # Jupyter signals the kernel's whole group
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:] = [entry for entry in sys.path if "tests" not in entry.split(os.sep)]
    multiprocessing.set_start_method(None, force=True)
    from ipykernel.kernelapp import launch_new_instance

    launch_new_instance(arguments)


class ForkedKernel:
    """Stands in for ``launch_kernel`` of jupyter_client, and for the ``Popen`` that it returns."""

    stdin = stdout = stderr = None

    def __init__(self, command, env, cwd=None, **unused):
        arguments = command[command.index("-f") :]
        environment = env | {"JPY_PARENT_PID": str(os.getpid())}
        self.process = PROCESSES.Process(target=_be_a_kernel, args=(arguments, environment, cwd or os.getcwd()))
        self.process.start()
        self.pid = self.process.pid
        while os.getpgid(self.pid) != self.pid:
            time.sleep(0.01)

    def poll(self):
        return self.process.exitcode

    def wait(self):
        self.process.join()
        return self.process.exitcode
