/* Switching stacks. swapcontext() makes a system call each time, so x86-64 does without it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __x86_64__
struct fiber {
	void *sp;
};

inline void fiber_make(fiber *f, char *stack, size_t size, void (*entry)())
{
	void **top = (void **)(stack + size);

	top[-1] = nullptr;
	top[-2] = (void *)entry;
	f->sp = top - 8;
}

/* It leaves by a jump: a return would always be mispredicted. */
__attribute__((naked, noipa)) static void fiber_switch(fiber * /* from */, fiber * /* to */)
{
	asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
	    "mov %rsp, (%rdi); mov (%rsi), %rsp;"
	    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp;"
	    "pop %rax; jmp *%rax");
}
#else
#include <ucontext.h>

using fiber = ucontext_t;

inline void fiber_make(fiber *f, char *stack, size_t size, void (*entry)())
{
	getcontext(f);
	f->uc_stack.ss_sp = stack;
	f->uc_stack.ss_size = size;
	makecontext(f, entry, 0);
}

inline void fiber_switch(fiber *from, fiber *to)
{
	swapcontext(from, to);
}
#endif
