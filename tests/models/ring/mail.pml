/*
 * An RMA queue's mailbox, for spin. It follows <gpudx/detail/rma_wait.cuh>, drivers/rma/mail.h
 * and the stager's adds, a step for each access to shared memory.
 *
 * The daemon has PACKETS puts to make, each with a signal of 1. CLAIMERS threads wait twice each,
 * and may give up at any time. With CRASHES, a thread may be unable to reach a letter's places.
 */
#define WAITS 2
#define MOST_MISSES 2

/* The mailbox. A letter has two words here: the data, if any, and which add it is. */
byte offered, taken, marks[2], fields[2];

/* GPU memory: the state's offer, the signal and the data that it covers. */
byte state_ticket, state_taken, word, data;

byte running = CLAIMERS + 1;

active [CLAIMERS] proctype waiter() {
	byte waits, ticket, last, value, add;

	do
	:: waits == WAITS -> break
	:: atomic {
			waits < WAITS && state_ticket % 2 == 0 ->
			waits++;
			state_ticket++;
			ticket = state_ticket;
			last = state_taken
		};
		do
		:: atomic { offered = ticket; taken = last };
			if
			:: atomic { marks[1] == ticket -> add = fields[1] }
			:: break
			fi;
#ifdef BUG_HALF_A_LETTER
			value = fields[0];
#else
			if
			:: atomic { marks[0] == ticket -> value = fields[0] }
			:: break
			fi;
#endif
			if
			:: data = (value -> value : data);
				atomic { word++; assert(word == add && data == add) };
#ifndef BUG_TAKES_UNSAID
				last = ticket
#endif
			:: CRASHES
			fi;
			if
			:: ticket = ticket + 2
			:: break
			fi
		od;
		atomic { offered = ticket + 1; taken = last };
		atomic {
			state_ticket = ticket + 1;
			state_taken = last;
			ticket = 0; last = 0; value = 0; add = 0
		}
	od;
	running--
}

active proctype stager() {
	byte add = 1, sent, ticket, misses, read;
	bit is_copied;

	do
	:: add > PACKETS -> break
	:: else ->
		ticket = offered;
		if
		:: ticket % 2 == 1 && ticket != sent && misses < MOST_MISSES ->
			sent = ticket;
			if
			:: atomic { marks[0] = sent; fields[0] = (is_copied -> 0 : add) };
				atomic { marks[1] = sent; fields[1] = add }
			:: atomic { marks[1] = sent; fields[1] = add };
				atomic { marks[0] = sent; fields[0] = (is_copied -> 0 : add) }
			fi;
			if
			:: atomic { taken == sent -> add++; misses = 0; is_copied = 0 }
#ifdef BUG_GIVES_UP_ON_MAIL
			:: taken != sent -> misses++; data = add; is_copied = 1
#else
			:: taken != sent && offered > sent -> misses++; data = add; is_copied = 1
#endif
			fi
		:: else ->
			data = add;
			read = word;
			atomic {
				word = read + 1;
				assert(word == add);
				add++; misses = 0; is_copied = 0; read = 0
			}
		fi
	od;
	running--
}

init {
	timeout;
	assert(running == 0 && word == PACKETS)
}
