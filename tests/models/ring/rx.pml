/* Receiving: drivers/socket/rx.c. A slot's buffer stands for wherever the lanes put its packet. */
#define RX 1
#include "ring.pml"

byte batch_head;
bit batch_discards;

byte received; /* a bit for each packet that the tenant has had */
bit one_left;

#define WAITING (true_packets + true_drops < PACKETS)
#define CAN_RECLAIM (head < tail && BEHIND(head, marks[SLOT(head)]) != 1)

proctype claimer(byte me, max) {
	byte first, got, seen;
	short open;

	do
	:: claim();
		if
		:: got == 0 -> sleep()
		:: else ->
			borrow();
			/* The last first, so that slots go back out of order. */
			do
			:: d_step {
				got > 0;
				got--;
				assert(words[SLOT(first + got)] == LAP(first + got));
				assert(payload[SLOT(first + got)] == 1 + NUMBER(first + got));
				assert(!(received >> NUMBER(first + got) & 1));
				received = received | 1 << NUMBER(first + got);
				on_loan[SLOT(first + got)] = 0;
				marks[SLOT(first + got)] = LAP(first + got)
			}
			:: d_step { got == 0; first = 0 }; break
			/* A thread may leave, and must not take a wake-up with it. */
			:: d_step { got == 0 && CLAIMERS > 1 && !one_left; one_left = 1; first = 0 };
				goto gone
			od
		fi
	od;
gone:
}

inline make_ready(discards) {
	d_step {
		moved[0] = 0; moved[1] = 0;
		batch_head = head; batch_discards = discards;
		batch_count = (discards -> 1 : SLOTS - (tail - head))
	}
	batch_sequence = sequence
}

/* recvmmsg(). A kill does not part a message from its length. */
inline receive() {
	do
	:: d_step {
		count < batch_count && WAITING;
		if
		:: batch_discards -> true_drops++
		:: else ->
			assert(!on_loan[SLOT(tail + count)]);
			true_packets++;
			payload[SLOT(tail + count)] = true_packets
		fi;
		moved[count] = 1;
		count++
	}
	:: count > 0 -> break
	od
}

inline finish_batch() {
	if
	:: batch_discards -> d_step { drops = drops + count; count = 0 }; checkpoint()
	:: else ->
		do
		:: d_step { count > 0; packets++; words[SLOT(tail)] = LAP(tail); tail++; count-- }
		:: else -> break
		od;
		commit()
	fi
}

inline replay() {
#ifndef BUG_NO_REPLAY
	d_step {
		count = MOVED;
#ifndef BUG_REPLAY_KEEPS_OLD_HEAD
		head = (count -> batch_head : head)
#endif
	}
#endif
	finish_batch()
}

inline serve() {
	do
	:: d_step {
		WAITING && CAN_RECLAIM;
		assert(BEHIND(head, marks[SLOT(head)]) == 0); /* else -EPROTO */
		head++
	}
#ifdef BUG_RECLAIM_OUT_OF_ORDER
	:: d_step { WAITING && head + 1 < tail && marks[SLOT(head + 1)] == LAP(head + 1); head++ }
#endif
	:: WAITING && !CAN_RECLAIM && (tail - head < SLOTS || true_drops == 0) ->
		make_ready(tail - head >= SLOTS);
		receive();
		finish_batch()
	od
}

proctype daemon() {
	bit resumed;

	do
	:: {
		if
		:: resumed -> resume(); replay()
		:: else
		fi;
		serve()
	} unless { atomic { killed -> resumed = 1; roll_back() } }
	od
}

init {
	atomic {
		ring_init();
		run daemon();
		run claimer(0, 2);
#if CLAIMERS > 1
		run claimer(1, 1)
#endif
	}
	kill_and_wait();
	assert(!WAITING && received == (1 << true_packets) - 1)
}
