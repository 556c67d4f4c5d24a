#include "unit.h"

#include <linux/audit.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/machine.h"
#include "core/seccomp_filter.h"

enum { MOST_STEPS = 40, FIRST_WORDS = 4 };

static struct sock_filter random_step(uint64_t *seed, size_t steps_left)
{
	static const uint16_t operations[] = {BPF_ADD, BPF_SUB, BPF_MUL, BPF_AND, BPF_OR, BPF_XOR};
	static const uint16_t tests[] = {BPF_JEQ, BPF_JGT, BPF_JGE, BPF_JSET};
	uint16_t source = random_below(seed, 2) ? BPF_X : BPF_K;
	uint32_t number = (uint32_t)random_next(seed) >> random_below(seed, 32);
	uint32_t word = (uint32_t)random_below(seed, FIRST_WORDS);
	uint8_t distance = (uint8_t)random_below(seed, steps_left < 3 ? steps_left + 1 : 3);
	const struct sock_filter choices[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 4 * word),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch)),
		BPF_STMT(BPF_LDX | BPF_IMM, number),
		BPF_STMT(BPF_LD | BPF_W | BPF_LEN, 0),
		BPF_STMT(BPF_LD | BPF_MEM, word),
		BPF_STMT(BPF_LDX | BPF_MEM, word),
		BPF_STMT(BPF_ST, word),
		BPF_STMT(BPF_STX, word),
		BPF_STMT(BPF_ALU | operations[random_below(seed, COUNT_OF(operations))] | source,
			 number),
		BPF_STMT(BPF_ALU | operations[random_below(seed, COUNT_OF(operations))] | source,
			 number),
		BPF_STMT(BPF_ALU | BPF_DIV, number | 1),
		BPF_STMT(BPF_ALU | (number & 32 ? BPF_LSH : BPF_RSH), number % 32),
		BPF_STMT(BPF_ALU | BPF_NEG, 0),
		BPF_STMT(BPF_MISC | BPF_TAX, 0),
		BPF_STMT(BPF_MISC | BPF_TXA, 0),
		BPF_STMT(BPF_JMP | BPF_JA, distance),
		BPF_JUMP(BPF_JMP | tests[random_below(seed, COUNT_OF(tests))] | source, number,
			 distance, 0),
	};

	return choices[random_below(seed, COUNT_OF(choices))];
}

/* It fails getppid with an errno that it computes, and allows all else. */
static uint16_t random_filter(uint64_t *seed, struct sock_filter *steps)
{
	struct sock_filter *at = steps;

	*at++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0);
	*at++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getppid, 1, 0);
	*at++ = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
	for (uint32_t word = 0; word < FIRST_WORDS; word++)
		*at++ = (struct sock_filter)BPF_STMT(BPF_ST, word);
	for (size_t left = random_below(seed, MOST_STEPS); left-- > 0;)
		*at++ = random_step(seed, left);
	*at++ = (struct sock_filter)BPF_STMT(BPF_ALU | BPF_AND, 0xff);
	*at++ = (struct sock_filter)BPF_STMT(BPF_ALU | BPF_OR, SECCOMP_RET_ERRNO);
	*at++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_A, 0);
	return (uint16_t)(at - steps);
}

static void a_filter_gives_the_verdict_that_the_kernel_gives(void **state)
{
	uint64_t seed = 1;

	for (int round = 0; round < 300; round++) {
		struct sock_filter steps[MOST_STEPS + 16];
		struct sock_fprog filter = {random_filter(&seed, steps), steps};
		struct seccomp_data call = {SYS_getppid,
					    SECCOMP_ARCHITECTURE,
					    0,
					    {random_next(&seed), random_next(&seed)}};
		pid_t child = fork();
		int status;

		if (child == 0) {
			if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
			    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0)
				raise(SIGKILL);
			_exit((int)-raw_syscall(SYS_getppid, (long)call.args[0], (long)call.args[1],
						0, 0, 0));
		}
		waitpid(child, &status, 0);
		assert_true(WIFEXITED(status));
		assert_int_equal(filter_verdict(steps, &call),
				 SECCOMP_RET_ERRNO | WEXITSTATUS(status));
	}
}

RUN_TESTS(TEST(a_filter_gives_the_verdict_that_the_kernel_gives))
