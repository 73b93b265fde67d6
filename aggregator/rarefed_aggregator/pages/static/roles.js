// Each role can do what those before it can.

export const ROLES = { viewer: "reads runs and results", operator: "also starts and steers runs", admin: "also manages sites and tokens" };

const rank = (role) => Object.keys(ROLES).indexOf(role);

export const may = (me, role) => rank(me.role) >= rank(role);
