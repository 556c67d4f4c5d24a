#include "engine/kernel/trap_cost.h"

#include <link.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "core/kernel_abi.h"

enum { BATCHES = 7, HITS_IN_A_BATCH = 16, SAMPLES = 3 };

/* Each begins with its kind of instruction. */
void emulated_sample(void);
void stepped_sample(void);
void long_no_op_sample(void);

#define SAMPLE(name, code) __asm__(".text\n.balign 32\n" #name ":\n" code "\nret\n")
#ifdef __x86_64__
SAMPLE(emulated_sample, "push %rbx; pop %rbx");
SAMPLE(stepped_sample, "xor %eax, %eax");
SAMPLE(long_no_op_sample, ".byte 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0");
#else
SAMPLE(emulated_sample, "b 1f; 1:");
SAMPLE(stepped_sample, "mov x0, 0");
SAMPLE(long_no_op_sample, "nop");
#endif

static void (*const samples[SAMPLES])(void) = {emulated_sample, stepped_sample, long_no_op_sample};

/* The first object is the executable. */
static int find_file_offsets(struct dl_phdr_info *object, size_t size, void *context)
{
	struct uprobe *probes = context;

	for (const ElfW(Phdr) *segment = object->dlpi_phdr;
	     segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
		for (size_t i = 0; segment->p_type == PT_LOAD && i < SAMPLES; i++) {
			uint64_t within =
				(uintptr_t)samples[i] - object->dlpi_addr - segment->p_vaddr;

			/* No spec has this index, so the hits count nowhere. */
			if (within < segment->p_filesz)
				probes[i] =
					(struct uprobe){.file_offset = segment->p_offset + within,
							.cookie = MAX_SITE_SPECS};
		}
	}
	return 1;
}

static double time_hits(void (*sample)(void))
{
	int64_t least_ns = NEVER;

	for (int batch = 0; batch < BATCHES; batch++) {
		int64_t start_ns = monotonic_ns();

		for (int hit = 0; hit < HITS_IN_A_BATCH; hit++)
			sample();

		int64_t batch_ns = monotonic_ns() - start_ns;

		least_ns = MIN(least_ns, batch_ns);
	}
	return (double)least_ns / HITS_IN_A_BATCH;
}

struct trap_cost measure_traps(const struct programs *programs, struct link_closer *closer)
{
	struct uprobe probes[SAMPLES] = {0};
	int self CLEANUP(close) = open_regular("/proc/self/exe");
	struct uprobe_request request = {.program_fd = programs_site_program_fd(programs),
					 .uses_multi = programs->uses_multi,
					 .file_fd = self,
					 .pid = getpid(),
					 .probes = probes,
					 .count = SAMPLES};
	struct trap_cost cost = {1000, 5000, 1000};
	link_list links = {0};

	dl_iterate_phdr(find_file_offsets, probes);
	if (uprobe_attach(&request, &links) == 0)
		cost = (struct trap_cost){time_hits(samples[0]), time_hits(samples[1]),
					  time_hits(samples[2])};
	link_closer_close(closer, &links);
	return cost;
}
