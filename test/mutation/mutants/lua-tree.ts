import luaparse, { type Node } from 'luaparse';

export type LuaNode = Node & { readonly range: [start: number, end: number] };

/** Throws if the text is not Lua 5.1, which is what Redis runs. */
export const parseLua = (text: string): LuaNode =>
  luaparse.parse(text, { luaVersion: '5.1', ranges: true, comments: false }) as LuaNode;

/** The node and all that it contains, outermost first. */
export function nodesOf(node: LuaNode): LuaNode[] {
  const children = (Object.values(node).flat() as (LuaNode | undefined)[]).filter((value) => value?.range);
  return [node, ...(children as LuaNode[]).flatMap(nodesOf)];
}
