#include "agent/runtime/reading.h"

#include <fcntl.h>
#include <linux/errno.h>
#include <sys/uio.h>

#include "agent/runtime/memory.h"
#include "agent/runtime/text.h"

OUT_OF_LINE static bool is_resident(uint64_t address)
{
	unsigned char state = 0;

	safe_syscall(SYS_mincore, (long)(address & -runtime.page_bytes), 1, (long)&state, 0, 0);
	return state & 1;
}

OUT_OF_LINE static long read_any_pages(long own_id, void *to, uint32_t size, uint64_t address)
{
	struct iovec local = {to, size};
	struct iovec remote = {(void *)address, size};

	/* Whatever its manual says, Linux copies page by page, and stops at the first bad one. */
	return safe_syscall(SYS_process_vm_readv, own_id, (long)&local, 1, (long)&remote, 1);
}

OUT_OF_LINE static long read_resident_pages(long own_id, void *to, uint32_t size, uint64_t address)
{
	if (!is_resident(address))
		return -EFAULT;
	if (size > bytes_left_in_page(address) && !is_resident(address + size - 1))
		size = (uint32_t)bytes_left_in_page(address);
	return read_any_pages(own_id, to, size, address);
}

/* It has no frame, since a hit is at its deepest here. */
long read_by_kernel(long own_id, void *to, uint32_t size, uint64_t address)
{
	return (LOAD_ONCE(runtime.shared->page_trust.has_userfaults)
			? read_resident_pages
			: read_any_pages)(own_id, to, size, address);
}

long read_own_memory(struct thread_state *thread, void *to, uint32_t size, uint64_t address)
{
	return read_by_kernel(id_for_reading(thread), to, size, address);
}

OUT_OF_LINE long refuse_values(void)
{
	static bool was_refused;

	post_notice_once(&was_refused, NOTICE_NO_STRINGS);
	return SANDBOX_REFUSAL;
}

/* It lies equally far from each thread's pointer. */
uintptr_t address_of_errno(void)
{
	static uintptr_t offset;

	if (!offset && runtime.errno_location)
		offset = (uintptr_t)runtime.errno_location() - thread_pointer();
	return offset ? thread_pointer() + offset : 0;
}

uint64_t read_vector_register(uint32_t number)
{
	uint64_t bits = 0;

#define CASE(name)                                \
	case name:                                \
		READ_VECTOR_REGISTER(name, bits); \
		break;
	/* clang-format off */
	switch (number) {
	CASE(0) CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7)
	CASE(8) CASE(9) CASE(10) CASE(11) CASE(12) CASE(13) CASE(14) CASE(15)
	default: break;
	}
	/* clang-format on */
	return bits;
}

OUT_OF_LINE static long name_descriptor(int descriptor, char *to)
{
	char path[32] = "/proc/thread-self/fd/";
	char *end = path + text_length(path);

	if (descriptor < 0)
		return -1;
	for (int rest = descriptor / 10; rest > 0; rest /= 10)
		end++;
	do
		*end-- = (char)('0' + descriptor % 10);
	while (descriptor /= 10);

	long length = safe_syscall(SYS_readlinkat, AT_FDCWD, (long)path, (long)to,
				   MAX_LABEL_BYTES + 1, 0);

	if (length == SANDBOX_REFUSAL)
		return refuse_values();
	if (text_after(to, "socket:[") || text_after(to, "pipe:["))
		while (to[length] != ':' || (to[length] = '\0'))
			to[length--] = '\0';
	return length;
}

long name_own_file(struct thread_state *thread, int descriptor, uint64_t path, char *to)
{
	const long most = MAX_LABEL_BYTES + 1;
	long path_length = path ? read_untrusted_string(thread, to, path) : 0;

	if (path_length < 0 || *to == '/' || descriptor == AT_FDCWD)
		return path_length;
	for (long i = 0; i < path_length; i++)
		to[i] = '\0';

	long length = name_descriptor(descriptor, to);

	if (length <= 0 || length == most || path_length == 0)
		return length;
	length += to[length - 1] != '/';
	to[length - 1] = '/';
	path_length = path_length < most - length ? path_length : most - length;
	return read_own_memory(thread, to + length, (uint32_t)path_length, path) == path_length
		       ? length + path_length
		       : -1;
}
