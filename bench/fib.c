/* Usage: fib N. Nothing but calls: 7,049,155 of them for 32. */
#include <stdio.h>
#include <stdlib.h>

__attribute__((noinline)) static long fib(long n)
{
	return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

/* For a filter that leaves all of fib out. */
__attribute__((noinline)) static void show(long result)
{
	printf("%ld\n", result);
}

int main(int argc, char **argv)
{
	show(fib(argc > 1 ? strtol(argv[1], NULL, 10) : 0));
	return 0;
}
