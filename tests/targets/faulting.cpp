// Once the file "go" appears, it throws from the handler of a fault in a function's first
// instruction. With an argument, it then cancels threads that are busy with calls.
#include <atomic>
#include <csignal>
#include <cstdio>
#include <pthread.h>
#include <unistd.h>

enum { ROUNDS = 20 };

static std::atomic<int> cleaned;
// Not atomic: its store is noexcept, so a cancellation there would end the program.
static volatile bool is_busy;

struct Guard {
	~Guard()
	{
		cleaned++;
	}
};

extern "C" __attribute__((noipa)) int load(const volatile int *place)
{
	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference)
	return *place * 3 + 1000;
}

extern "C" __attribute__((noipa)) int spin(int value)
{
	return value * 3 + 1000;
}

// It has no clean-up of its own, so it can be left at any instruction.
__attribute__((noipa)) static void spin_for_ever()
{
	// NOLINTNEXTLINE(cert-pos47-c,concurrency-thread-canceltype-asynchronous)
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, nullptr);
	for (int i = 0;; i = (i + 1) % 1000) {
		spin(i);
		if (i == 999)
			is_busy = true;
	}
}

static void *run_guarded(void *)
{
	Guard guard;

	spin_for_ever();
	return nullptr;
}

int main(int argc, char **)
{
	struct sigaction throwing = {};
	int caught = 0;

	throwing.sa_handler = [](int) { throw 1; };
	throwing.sa_flags = SA_NODEFER;
	sigaction(SIGSEGV, &throwing, nullptr);
	puts("ready");
	fflush(stdout);
	while (access("go", F_OK) != 0)
		usleep(1000);
	for (int i = 0; i < ROUNDS; i++) {
		try {
			load(nullptr);
		} catch (int) {
			caught++;
		}
	}
	for (int i = 0; argc > 1 && i < ROUNDS; i++) {
		pthread_t thread;

		is_busy = false;
		pthread_create(&thread, nullptr, run_guarded, nullptr);
		while (!is_busy)
			usleep(100);
		pthread_cancel(thread);
		pthread_join(thread, nullptr);
	}
	printf("caught %d, cleaned %d\n", caught, cleaned.load());
}
