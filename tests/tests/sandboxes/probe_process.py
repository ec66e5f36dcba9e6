"""Usage: probe_process.py PID USER. Prints each way in which USER can access the process PID."""

import ctypes
import errno
import os
import pwd
import sys

PTRACE_SEIZE = 0x4206

pid = int(sys.argv[1])
account = pwd.getpwnam(sys.argv[2])
os.setgid(account.pw_gid)
os.setuid(account.pw_uid)
libc = ctypes.CDLL(None, use_errno=True)

allowed = []
for name, path in [("root", "root/tests"), ("cwd", "cwd/."), ("fd", "fd/0"), ("mem", "mem")]:
    try:
        os.close(os.open(f"/proc/{pid}/{path}", os.O_RDONLY))
        allowed.append(name)
    except PermissionError:
        pass

# The kernel checks permission first, so EFAULT for the unmapped address 1 means access is allowed.
iovec = (ctypes.c_size_t * 2)(1, 1)
one = ctypes.c_ulong(1)
libc.process_vm_readv(pid, iovec, one, iovec, one, ctypes.c_ulong(0))
if ctypes.get_errno() == errno.EFAULT:
    allowed.append("process_vm_readv")
if libc.ptrace(PTRACE_SEIZE, pid, None, None) == 0:
    allowed.append("ptrace")
print(*allowed)
