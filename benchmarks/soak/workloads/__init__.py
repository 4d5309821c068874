"""Users of the state that replicas share. Each notes what it lost, and the checks look for the cause."""

from benchmarks.soak.workloads.accounts import Accounts
from benchmarks.soak.workloads.approvals import Approvals
from benchmarks.soak.workloads.keys import Keys
from benchmarks.soak.workloads.parked_calls import ParkedCalls
from benchmarks.soak.workloads.sign_ins import SignIns

WORKLOADS = (Keys, ParkedCalls, Accounts, SignIns, Approvals)
