/** An error such as ioredis makes of an error reply from Redis. */
export const replyError = (text: string): Error => Object.assign(new Error(text), { name: 'ReplyError' });
