# Usage: awk -v count=FUNCTIONS -v machine=x86_64|aarch64 -f large.awk
#
# Writes the assembly of a large program, since a compiler would take many minutes over it. Each
# function takes a depth, and calls others with a smaller one until that is 0.
#
# In a shape, ";" ends a line, WORK is a few instructions, and FIRST and SECOND are callees.

function set_x86_64_shapes() {
	work = "lea 24(%rdi,%rdi,4), %rax; imul $1103515245, %rax, %rcx; shr $7, %rcx; xor %rcx, %rax;"
	# A leaf with two returns.
	shapes[0] = "test %rdi, %rdi; je 1f; WORK ret; 1: xor %eax, %eax; ret"
	# A frame pointer, and two calls.
	shapes[1] = "push %rbp; .cfi_def_cfa_offset 16; .cfi_offset %rbp, -16; mov %rsp, %rbp;" \
		".cfi_def_cfa_register %rbp; sub $48, %rsp; WORK dec %rdi; js 1f; mov %rdi, -8(%rbp);" \
		"call FIRST; mov -8(%rbp), %rdi; call SECOND; 1: leave; .cfi_def_cfa %rsp, 8; ret"
	# A loop, and a tail call or a return.
	shapes[2] = "push %rbx; .cfi_def_cfa_offset 16; .cfi_offset %rbx, -16; mov $3, %ebx;" \
		"1: WORK dec %ebx; jne 1b; dec %rdi; js 2f; .cfi_remember_state; pop %rbx;" \
		".cfi_def_cfa_offset 8; jmp FIRST; .cfi_restore_state; 2: pop %rbx; .cfi_def_cfa_offset 8; ret"
	# A return before the prologue, another after a call, and a panic that never comes.
	shapes[3] = "dec %rdi; js 2f; push %r14; .cfi_def_cfa_offset 16; push %rbx; .cfi_def_cfa_offset 24;" \
		"sub $72, %rsp; .cfi_def_cfa_offset 96; .cfi_offset %r14, -16; .cfi_offset %rbx, -24;" \
		"cmp $1000, %rdi; jae 3f; WORK call FIRST; .cfi_remember_state; add $72, %rsp;" \
		".cfi_def_cfa_offset 24; pop %rbx; .cfi_def_cfa_offset 16; pop %r14; .cfi_def_cfa_offset 8; ret;" \
		"2: xor %eax, %eax; ret; .cfi_restore_state; 3: lea entry_points(%rip), %rdi; call abort@PLT"
}

function set_aarch64_shapes(    enter, leave) {
	work = "add x1, x0, x0, lsl 2; mul x2, x1, x1; eor x1, x1, x2, lsr 7;"
	enter = "stp x29, x30, [sp, -48]!; .cfi_def_cfa_offset 48; .cfi_offset x29, -48;" \
		".cfi_offset x30, -40; mov x29, sp;"
	leave = "ldp x29, x30, [sp], 48; .cfi_restore x29; .cfi_restore x30; .cfi_def_cfa_offset 0;"
	shapes[0] = "cbz x0, 1f; WORK ret; 1: mov x0, 1; ret"
	shapes[1] = enter "WORK subs x0, x0, 1; b.mi 1f; str x0, [sp, 16]; bl FIRST; ldr x0, [sp, 16];" \
		"bl SECOND; 1:" leave "ret"
	shapes[2] = "mov w3, 3; 1: WORK subs w3, w3, 1; b.ne 1b; subs x0, x0, 1; b.mi 2f; b FIRST; 2: ret"
	shapes[3] = "subs x0, x0, 1; b.mi 2f;" enter "cmp x0, 1000; b.hs 3f; WORK bl FIRST;" \
		".cfi_remember_state;" leave "ret; 2: mov x0, 0; ret; .cfi_restore_state;" \
		"3: adrp x0, entry_points; bl abort"
}

function random_below(limit) {
	return int(rand() * limit)
}

function path_segment(text) {
	return length(text) text
}

# As rustc's legacy mangling of crate_1::module_2::Type3::method_4, with its hash.
function mangled_name(number) {
	return "_ZN" path_segment("crate_" int(number / 2000)) path_segment("module_" int(number / 100)) \
		path_segment("Type" int(number / 10)) path_segment("method_" number % 10) \
		sprintf("17h%08x%08xE", random_below(2 ^ 31), random_below(2 ^ 31))
}

# mawk's sub() keeps every replacement in a list, which would take quadratic time.
function replaced(text, word, replacement,    at) {
	at = index(text, word)
	return at ? substr(text, 1, at - 1) replacement substr(text, at + length(word)) : text
}

function print_function(name,    body, repeats, all_work) {
	for (repeats = 1 + random_below(12); repeats > 0; repeats--)
		all_work = all_work work
	body = replaced(shapes[random_below(4)], "WORK", all_work)
	body = replaced(body, "FIRST", names[random_below(count)])
	body = replaced(body, "SECOND", names[random_below(count)])
	printf ".p2align 4; .type %s, %%function\n%s: .cfi_startproc\n", name, name
	print body
	printf ".cfi_endproc; .size %s, . - %s\n", name, name
}

BEGIN {
	srand(1)
	if (machine == "aarch64")
		set_aarch64_shapes()
	else
		set_x86_64_shapes()
	for (i = 0; i < count; i++)
		names[i] = mangled_name(i)
	print ".text"
	for (i = 0; i < count; i++)
		print_function(names[i])
	print ".section .data.rel.ro; .p2align 3; .globl entry_points; entry_points:"
	for (i = 0; i < count; i += 100)
		print ".quad " names[i]
	print ".quad 0; .section .note.GNU-stack, \"\", %progbits"
}
