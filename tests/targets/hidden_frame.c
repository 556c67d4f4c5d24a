/*
 * Spins in a frame that only .debug_frame describes. On top of it lies a stale return address, and
 * the frame pointer is still the caller's.
 */
void spin(long rounds, void *stale_address, long unused, long frame_bytes);

__asm__(".cfi_sections .debug_frame\n"
	".text\n"
	".type spin, @function\n"
	"spin: .cfi_startproc\n"
	"mov %rsp, %rdx\n"
	".cfi_def_cfa_register %rdx\n"
	"sub %rcx, %rsp\n"
	"push %rsi\n"
	"1: dec %rdi\n"
	"jnz 1b\n"
	"mov %rdx, %rsp\n"
	"ret\n"
	".cfi_endproc\n"
	".size spin, . - spin\n");

static void *return_address(void)
{
	return __builtin_return_address(0);
}

static void *bystander(void)
{
	return return_address();
}

static void caller(void)
{
	spin(60000000, bystander(), 0, 2048);
}

int main(int count, char **arguments)
{
	if (count > 1)
		spin(60000000, bystander(), 0, 64);
	else
		caller();
	return 0;
}
