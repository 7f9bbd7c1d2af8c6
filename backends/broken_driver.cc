// A stand-in driver library with one prefix for each way of failing.
extern "C" {
int stubInit(unsigned /*flags*/) { return 34; }
int forkedInit(unsigned /*flags*/) { return 3; }
int mismatchedInit(unsigned /*flags*/) { return 803; }
int oldInit(unsigned /*flags*/) { return 0; }
int failingSync() { return 700; }
}
