/* Usage: libbpf_oracle OBJECT PROGRAM PROVIDER NAME    Runs PROGRAM, and prints the arguments. */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct bpf_object *object = argc == 5 ? bpf_object__open(argv[1]) : NULL;
	long seen[13];
	int only = 0;

	if (!object || bpf_object__load(object) != 0 ||
	    !bpf_program__attach_usdt(bpf_object__next_program(object, NULL), -1, argv[2], argv[3],
				      argv[4], NULL))
		return 1;
	if (fork() == 0)
		_exit(execl(argv[2], argv[2], NULL));
	wait(NULL);
	if (bpf_map_lookup_elem(bpf_object__find_map_fd_by_name(object, ".bss"), &only, seen) != 0)
		return 1;
	for (long i = 1; i <= seen[0]; i++)
		printf("%ld%c", seen[i], i < seen[0] ? ' ' : '\n');
	return 0;
}
